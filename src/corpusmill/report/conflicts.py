"""Counts conflicting labels: rows that give the model an equal input, but not an equal label."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from corpusmill.config.sections import SPLITS
from corpusmill.data.roles import ID
from corpusmill.data.shards import read_shard
from corpusmill.data.spilling import partition
from corpusmill.executors.parallel import map_shards
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing.masks import HASHES_IN_MEMORY, KEPT, ShardSplit
from corpusmill.preprocessing.preparing import samples
from corpusmill.preprocessing.relabelling import hashable
from corpusmill.utils.errors import InputError

_SAMPLES = 3
# Each bucket is an open file, and macOS allows a process only 256.
_MAX_BUCKETS = 128


def count_conflicts(
    shards: Sequence[ShardSplit], scheme: LabelScheme | None, scratch: Path
) -> dict[str, Any]:
    """By split, among the rows that are kept. Empty for a task without classes or tags."""
    if scheme is None or scheme.kind == "regression":
        return {}
    by_split = {split: [each for each in shards if each.split == split] for split in SPLITS}
    return {split: _count(own, scheme, scratch) for split, own in by_split.items() if own}


def conflicting_rows(inputs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the rows in conflict, and for each the first row that it conflicts with.

    The arrays have a number for each row's input, and one for its label.
    """
    _, firsts, input_of = np.unique(inputs, return_index=True, return_inverse=True)
    differs = labels != labels[firsts[input_of]]
    first_that_differs = np.full(len(firsts), len(inputs))
    np.minimum.at(first_that_differs, input_of[differs], np.flatnonzero(differs))
    others = np.where(differs, firsts[input_of], first_that_differs[input_of])
    rows = np.flatnonzero(others < len(inputs))
    return rows, others[rows]


def _count(shards: Sequence[ShardSplit], scheme: LabelScheme, scratch: Path) -> dict[str, Any]:
    """The first pass reads only hashes, and the second only the labels of repeated inputs."""
    starts = np.cumsum([0, *(len(shard.drop_reasons) for shard in shards)])
    wanted = [shard.drop_reasons == KEPT for shard in shards]

    def buckets(*, with_labels: bool) -> Iterator[dict[str, np.ndarray]]:
        count = min(sum(int(each.sum()) for each in wanted) // HASHES_IN_MEMORY + 1, _MAX_BUCKETS)

        def hashed(number: int) -> tuple[pa.Table, np.ndarray]:
            rows = np.flatnonzero(wanted[number])
            inputs = shards[number].metadata("_seen")[rows]
            columns = {"input": inputs, "row": starts[number] + rows}
            if with_labels:
                columns["label"] = _label_hashes(shards[number], rows, scheme)
            return pa.table(columns), (inputs % count).astype(np.uint8)

        numbers = [number for number, each in enumerate(wanted) if each.any()]
        for _, tables in partition(map_shards(hashed, numbers), scratch):
            bucket = pa.concat_tables(tables)
            yield {name: bucket[name].to_numpy() for name in bucket.column_names}

    repeated = np.zeros(starts[-1], bool)
    for bucket in buckets(with_labels=False):
        ordered = np.sort(bucket["input"])
        twice = ordered[1:][ordered[1:] == ordered[:-1]]
        is_repeated = np.asarray(pc.is_in(bucket["input"], pa.array(twice)))
        repeated[bucket["row"][is_repeated]] = True
    wanted = np.split(repeated, starts[1:-1])

    inputs = rows = 0
    pairs: list[tuple[int, int]] = []
    for bucket in buckets(with_labels=True):
        found, others = conflicting_rows(bucket["input"], bucket["label"])
        firsts = np.sort(np.unique(bucket["input"][found], return_index=True)[1])
        inputs, rows = inputs + len(firsts), rows + len(found)
        for first in firsts[:_SAMPLES]:
            pairs.append((bucket["row"][found[first]], bucket["row"][others[first]]))
    # Held-out rows are only counted, so that nobody corrects them to suit a model.
    shown = sorted(pairs)[:_SAMPLES] if shards[0].split == "train" else []
    examples = [[_sample(shards, starts, row) for row in pair] for pair in shown]
    return {"inputs": inputs, "rows": rows, "samples": examples}


def _label_hashes(shard: ShardSplit, rows: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """Labels that mean the same, such as "a,b" and "b,a", get the same hash."""
    role = "tags" if scheme.tags else "label"
    if role not in pq.read_schema(shard.path).names:
        return np.zeros(len(rows), np.uint64)
    read = cache(partial(_read, scheme))

    @cache
    def hash_of(cell: Any) -> int:
        meaning = list(map(read, cell)) if scheme.tags else read(cell)
        return xxh3_64_intdigest(repr(meaning).encode())

    cells = read_shard(shard.path, [role])[role].take(rows).to_pylist()
    return np.array([hash_of(hashable(cell)) for cell in cells], np.uint64)


def _read(scheme: LabelScheme, label: Any) -> object:
    try:
        return scheme.read(list(label) if isinstance(label, tuple) else label)
    except InputError:
        return label  # Training reports it, with its file and line.


def _sample(shards: Sequence[ShardSplit], starts: np.ndarray, row: int) -> dict[str, Any]:
    number = int(np.searchsorted(starts, row, side="right")) - 1
    shard, position = shards[number], [row - starts[number]]
    rows = shard.rows().take(position)
    rows = rows.append_column("_line", pa.array(shard.metadata("_line")[position]))
    if (ids := shard.ids()) is not None:
        rows = rows.append_column(ID, ids.take(position))
    return {**samples(rows)[0], "corpus": shard.corpus, "origin": shard.origin}
