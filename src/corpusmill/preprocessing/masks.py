"""The corpus-wide passes. They read only row hashes, and mark the rows to leave out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.shards import count_rows, input_hashes, read_shard
from corpusmill.data.spilling import partition
from corpusmill.store import Artifact

KEPT, OVERLAP = -1, -2
"""A row's fate is one of these, or the position of the `dedupe` that dropped it."""
HASHES_IN_MEMORY = 1_000_000
# Each is an open file, of which macOS allows a process 256.
_MAX_BUCKETS = 128


@dataclass
class ShardSplit:
    """The rows that one prepared shard gives to one split."""

    corpus: str
    split: str
    origin: tuple[str, int]
    """The split that the recipe lists its file under, and the file's position there."""
    shard: Artifact
    account: dict[str, Any]

    def __post_init__(self) -> None:
        self.file = f"{self.split}.parquet"
        self._marks = self.shard.fetch(f"{self.split}-marks.parquet")
        self.drop_reasons = np.full(count_rows(self._marks), KEPT, dtype=np.int16)

    @property
    def path(self) -> Path:
        return self.shard.fetch(self.file)

    def marks(self, name: str) -> np.ndarray:
        return np.asarray(read_shard(self._marks, [name])[name])

    def rows(self) -> pa.Table:
        return read_shard(self.path)


def dedupe_scopes(
    pieces: Sequence[ShardSplit], lists: Mapping[str, tuple[Sequence[str], int]]
) -> list[list[tuple[ShardSplit, int]]]:
    """What each `dedupe` looks across, in the order that they run: one corpus, or all of them.

    `lists` has the names of each corpus's transforms, and how many of them are its own.
    """
    scopes: dict[tuple[bool, int, str, str], list[tuple[ShardSplit, int]]] = {}
    for piece in pieces:
        names, own = lists[piece.corpus]
        for position, name in enumerate(names):
            if name == "dedupe" and piece.split != "test":
                shared = position >= own
                scope = (shared, position - own, piece.split, "" if shared else piece.corpus)
                scopes.setdefault(scope, []).append((piece, position))
    return [scopes[scope] for scope in sorted(scopes)]


def mark_duplicates(pieces: Sequence[tuple[ShardSplit, int]], scratch: Path) -> None:
    """Keep each row's first occurrence. A piece comes with the position of its `dedupe`.

    Equal hashes land in one pile in `scratch`, so that memory holds only a pile at a time.
    """
    starts = np.cumsum([0, *(len(piece.drop_reasons) for piece, _ in pieces)])
    buckets = min(int(starts[-1]) // HASHES_IN_MEMORY + 1, _MAX_BUCKETS)

    def hashed() -> Iterator[tuple[pa.Table, np.ndarray]]:
        for (piece, position), start in zip(pieces, starts, strict=False):
            alive = np.flatnonzero(piece.drop_reasons == KEPT)
            hashes = piece.marks(f"_dedupe_{position}")[alive]
            yield (
                pa.table({"hash": hashes, "row": start + alive}),
                (hashes % buckets).astype(np.uint8),
            )

    for _, tables in partition(hashed(), scratch):
        bucket = pa.concat_tables(tables)
        firsts = np.unique(bucket["hash"].to_numpy(), return_index=True)[1]
        repeats = np.delete(bucket["row"].to_numpy(), firsts)
        by_piece = np.split(repeats, np.searchsorted(repeats, starts[1:-1]))
        for (piece, position), start, rows in zip(pieces, starts, by_piece, strict=False):
            piece.drop_reasons[rows - start] = position


def mark_overlap(pieces: Sequence[ShardSplit]) -> None:
    """Mark training rows whose input is held out, as it was read or as the model would see it."""
    held_out = [piece for piece in pieces if piece.split != "train"]
    for hashes_of in (_inputs_as_read, _inputs_as_seen) if held_out else ():
        known = np.unique(np.concatenate([hashes_of(piece)[0] for piece in held_out]))
        for piece in pieces:
            if piece.split == "train" and len(known):
                hashes, rows = hashes_of(piece)
                nearest = known[np.minimum(np.searchsorted(known, hashes), len(known) - 1)]
                piece.drop_reasons[
                    rows[(nearest == hashes) & (piece.drop_reasons[rows] == KEPT)]
                ] = OVERLAP


def _inputs_as_read(piece: ShardSplit) -> tuple[np.ndarray, np.ndarray]:
    return input_hashes(piece.path)


def _inputs_as_seen(piece: ShardSplit) -> tuple[np.ndarray, np.ndarray]:
    return piece.marks("_seen"), np.arange(len(piece.drop_reasons))
