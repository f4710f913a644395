"""Marks duplicates, and training rows that overlap valid or test. It reads only row hashes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import ID
from corpusmill.data.shards import count_rows, input_hashes, read_shard
from corpusmill.data.spilling import partition
from corpusmill.executors.parallel import map_shards
from corpusmill.store import Artifact

KEPT, OVERLAP, IN_MUST_PASS, NEAR_OVERLAP, NEAR_MUST_PASS, HAS_LABEL = -1, -2, -3, -4, -5, -6
"""A row's drop reason is one of these, or the position of the `dedupe` that dropped it."""
NEAR_DUPLICATE = 10_000
"""Added to the position of the `dedupe` if the row is only near an earlier one."""
HASHES_IN_MEMORY = 1_000_000
# Each bucket is an open file, and macOS allows a process only 256.
_MAX_BUCKETS = 128


@dataclass
class ShardSplit:
    """The rows of one prepared shard that belong to one split."""

    corpus: str
    split: str
    origin: tuple[str, int]
    """The split that the recipe lists its file under, and the file's position there."""
    shard: Artifact
    stats: dict[str, Any]

    def __post_init__(self) -> None:
        self.file = f"{self.split}.parquet"
        self.marks_file = f"{self.split}-marks.parquet"
        self._metadata = self.shard.fetch(self.marks_file)
        self.drop_reasons = np.full(count_rows(self._metadata), KEPT, dtype=np.int16)
        self.resembles: dict[int, dict[str, Any]] = {}
        """For the first few rows that were dropped for being near another: a sample of that."""

    @property
    def path(self) -> Path:
        return self.shard.fetch(self.file)

    def metadata(self, name: str) -> np.ndarray:
        """A column of the per-row metadata: `_line`, `_seen` or `_dedupe_POSITION`."""
        return np.asarray(read_shard(self._metadata, [name])[name])

    def ids(self) -> pa.ChunkedArray | None:
        """Each row's value in `columns.id`. None if its file has no such column."""
        ids = read_shard(self._metadata, [ID])
        return ids[ID] if ids.num_columns else None

    def rows(self) -> pa.Table:
        return read_shard(self.path)


def dedupe_scopes(
    shards: Sequence[ShardSplit], lists: Mapping[str, tuple[Sequence[str], int]]
) -> list[list[tuple[ShardSplit, int]]]:
    """The shards that each `dedupe` compares, of one corpus or of all, in the order of running.

    `lists` has the names of each corpus's transforms, and how many of them are its own.
    """
    scopes: dict[tuple[bool, int, str, str], list[tuple[ShardSplit, int]]] = {}
    for shard in shards:
        names, own = lists[shard.corpus]
        for position, name in enumerate(names):
            if name == "dedupe" and shard.split != "test":
                shared = position >= own
                scope = (shared, position - own, shard.split, "" if shared else shard.corpus)
                scopes.setdefault(scope, []).append((shard, position))
    return [scopes[scope] for scope in sorted(scopes)]


def mark_duplicates(shards: Sequence[tuple[ShardSplit, int]], scratch: Path) -> None:
    """Keep each row's first occurrence. Each shard comes with the position of its `dedupe`.

    Hashes are partitioned into buckets in `scratch`, and only one bucket is in memory at a time.
    """
    starts = np.cumsum([0, *(len(shard.drop_reasons) for shard, _ in shards)])
    buckets = min(int(starts[-1]) // HASHES_IN_MEMORY + 1, _MAX_BUCKETS)

    def hashed(number: int) -> tuple[pa.Table, np.ndarray]:
        shard, position = shards[number]
        kept = np.flatnonzero(shard.drop_reasons == KEPT)
        hashes = shard.metadata(f"_dedupe_{position}")[kept]
        table = pa.table({"hash": hashes, "row": starts[number] + kept})
        return table, (hashes % buckets).astype(np.uint8)

    for _, tables in partition(map_shards(hashed, range(len(shards))), scratch):
        bucket = pa.concat_tables(tables)
        repeats = bucket["row"].to_numpy()[_repeats(bucket["hash"].to_numpy())]
        by_shard = np.split(repeats, np.searchsorted(repeats, starts[1:-1]))
        for (shard, position), start, rows in zip(shards, starts, by_shard, strict=False):
            shard.drop_reasons[rows - start] = position


def _repeats(hashes: np.ndarray) -> np.ndarray:
    """The positions of the hashes that also occur earlier, in ascending order."""
    # A plain sort is many times quicker than the stable one that finds first occurrences.
    ordered = np.sort(hashes)
    repeated = _HashSet(ordered[1:][ordered[1:] == ordered[:-1]]).positions_in(hashes)
    return np.delete(repeated, np.unique(hashes[repeated], return_index=True)[1])


class _HashSet:
    """A table of the hashes' top bits rules out most others before the slower binary search."""

    _BITS = 20

    def __init__(self, hashes: np.ndarray) -> None:
        self._sorted = np.sort(hashes)
        self._occurs = np.zeros(1 << self._BITS, bool)
        self._occurs[self._top_bits(hashes)] = True

    def positions_in(self, hashes: np.ndarray) -> np.ndarray:
        """The positions of those `hashes` that are in the set."""
        possible = np.flatnonzero(self._occurs[self._top_bits(hashes)])
        nearest = np.searchsorted(self._sorted, hashes[possible]).clip(max=len(self._sorted) - 1)
        return np.asarray(possible[self._sorted[nearest] == hashes[possible]])

    def _top_bits(self, hashes: np.ndarray) -> np.ndarray:
        return np.asarray(hashes >> np.uint64(64 - self._BITS)).view(np.int64)


def mark_overlap(
    shards: Sequence[ShardSplit], split: str = "train", among: Sequence[str] = ("valid", "test")
) -> None:
    """Mark rows of `split` whose input is `among` others, as read or as the model would see it."""
    held_out = [shard for shard in shards if shard.split in among]
    _mark_inputs_of(held_out, [shard for shard in shards if shard.split == split], OVERLAP)


def mark_labelled_inputs(shards: Sequence[ShardSplit], pseudo_labelled: Sequence[str]) -> None:
    """Mark the training rows of these corpora whose input has a real label in another corpus."""
    training = [shard for shard in shards if shard.split == "train"]
    labelled = [shard for shard in training if shard.corpus not in pseudo_labelled]
    generated = [shard for shard in training if shard.corpus in pseudo_labelled]
    _mark_inputs_of(labelled, generated, HAS_LABEL)


def _mark_inputs_of(others: Sequence[ShardSplit], own: Sequence[ShardSplit], reason: int) -> None:
    if not (others and own):
        return
    for hashes_of in (_inputs_as_read, _inputs_as_seen):
        known = _HashSet(np.concatenate([hashes_of(shard)[0] for shard in others]))
        for shard, (hashes, rows) in zip(own, map_shards(hashes_of, own), strict=True):
            found = rows[known.positions_in(hashes)]
            shard.drop_reasons[found[shard.drop_reasons[found] == KEPT]] = reason


def mark_must_pass(shards: Sequence[ShardSplit], as_read: np.ndarray, as_seen: np.ndarray) -> None:
    """Mark training rows whose input has one of these hashes, before or after the transforms."""
    for shard in shards:
        if shard.split == "train":
            for hashes_of, known in ((_inputs_as_read, as_read), (_inputs_as_seen, as_seen)):
                hashes, rows = hashes_of(shard)
                found = np.isin(hashes, known) & (shard.drop_reasons[rows] == KEPT)
                shard.drop_reasons[rows[found]] = IN_MUST_PASS


def _inputs_as_read(shard: ShardSplit) -> tuple[np.ndarray, np.ndarray]:
    return input_hashes(shard.path)


def _inputs_as_seen(shard: ShardSplit) -> tuple[np.ndarray, np.ndarray]:
    return shard.metadata("_seen"), np.arange(len(shard.drop_reasons))
