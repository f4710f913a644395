"""Finding the near-duplicates among more texts than fit in memory."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
import pyarrow as pa

from corpusmill.data.near.index import Pairs, distinct
from corpusmill.data.near.jaccard import similarities
from corpusmill.data.near.minhash import banding, may_be_near
from corpusmill.data.near.texts import lengths, slices
from corpusmill.data.spilling import partition

ROWS_IN_MEMORY = 500_000
# Two partitions are written at once. Each bucket is an open file, and macOS allows only 256.
_MAX_BUCKETS = 100
# A row is compared with only the first rows that share a band's key with it. Otherwise the time
# for rows made from one template would grow with the square of their number.
_FIRST_ROWS = 4
_PAIRS_AT_ONCE = 1 << 15
_BYTES_AT_ONCE = 32 << 20
_BITS = pa.binary(32)


class SketchedRows(Protocol):
    """Some of the rows, such as a shard's, whose sketches and texts are read when needed."""

    def __len__(self) -> int: ...

    def band(self, number: int) -> np.ndarray:
        """One row of `Sketches.bands`."""

    def bits(self) -> np.ndarray:
        """`Sketches.bits`."""

    def texts(self, rows: np.ndarray) -> list[str]:
        """The comparable texts at these positions."""


def near_duplicates(
    shards: Sequence[SketchedRows], threshold: float, scratch: Path
) -> Iterator[Pairs]:
    """Each row to drop (`first`), in order, with an earlier row that is near it and is kept.

    Rows are numbered through all shards. A row's fate depends only on the rows before it, so
    neither appended rows nor the cuts between shards change it.
    """
    starts = np.cumsum([0, *map(len, shards)])
    total = int(starts[-1])
    in_a_pair = np.zeros(total, bool)
    # A row can be in dozens of pairs, so a bucket of pairs spans fewer rows.
    span = max(ROWS_IN_MEMORY // 8, total // _MAX_BUCKETS + 1)

    def by_later_row(found: Iterable[np.ndarray]) -> Iterator[tuple[pa.Table, np.ndarray]]:
        for pairs in found:
            later, earlier = _unpack(pairs)
            in_a_pair[later] = in_a_pair[earlier] = True
            yield pa.table({"pair": pairs}), (later // span).astype(np.uint8)

    with (
        tempfile.TemporaryDirectory(dir=scratch) as for_bands,
        tempfile.TemporaryDirectory(dir=scratch) as for_pairs,
        tempfile.TemporaryFile(dir=scratch) as for_texts,
    ):
        candidates = _candidates(shards, starts, threshold, Path(for_bands))
        buckets = list(partition(by_later_row(candidates), Path(for_pairs)))
        texts = _TextFile(for_texts, shards, starts, in_a_pair)
        dropped = np.zeros(total, bool)
        for _, tables in buckets:
            pairs = distinct(pa.concat_tables(tables)["pair"].to_numpy())
            for start in range(0, len(pairs), _PAIRS_AT_ONCE):
                yield _drop(pairs[start : start + _PAIRS_AT_ONCE], texts, dropped, threshold)


def _candidates(
    shards: Sequence[SketchedRows], starts: np.ndarray, threshold: float, folder: Path
) -> Iterator[np.ndarray]:
    """The pairs that are worth verifying, packed. One band at a time is partitioned by its keys."""
    buckets = min(int(starts[-1]) // ROWS_IN_MEMORY + 1, _MAX_BUCKETS)

    def by_key(band: int) -> Iterator[tuple[pa.Table, np.ndarray]]:
        for shard, start in zip(shards, starts, strict=False):
            keys = shard.band(band)
            bits = pa.Array.from_buffers(_BITS, len(keys), [None, pa.py_buffer(shard.bits())])
            table = pa.table({"key": keys, "row": start + np.arange(len(keys)), "bits": bits})
            yield table, (keys % buckets).astype(np.uint8)

    for band in range(banding(threshold)[0]):
        for _, tables in partition(by_key(band), folder):
            yield from _pairs_with_equal_keys(pa.concat_tables(tables), threshold)


def _pairs_with_equal_keys(bucket: pa.Table, threshold: float) -> Iterator[np.ndarray]:
    keys, rows, words = (bucket[name].combine_chunks() for name in ("key", "row", "bits"))
    bits = np.frombuffer(words.buffers()[1], np.uint64, 4 * len(bucket)).reshape(-1, 4)
    # Sorting each key with its position is several times quicker than a stable argsort.
    keys, order = _unpack(np.sort(_pack(keys.to_numpy(), np.arange(len(bucket)))))
    is_first = np.append(True, keys[1:] != keys[:-1])
    repeats = np.flatnonzero(~is_first)
    firsts = np.flatnonzero(is_first)[np.cumsum(is_first)[repeats] - 1]
    for start in range(0, len(repeats), ROWS_IN_MEMORY):
        run = slice(start, start + ROWS_IN_MEMORY)
        for rank in range(_FIRST_ROWS):
            after = repeats[run] > firsts[run] + rank
            later, earlier = order[repeats[run][after]], order[firsts[run][after] + rank]
            likely = may_be_near(bits.take(later, axis=0), bits.take(earlier, axis=0), threshold)
            yield _pack(rows.to_numpy()[later[likely]], rows.to_numpy()[earlier[likely]])


def _pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Two 32-bit numbers as one, which sorts by the first and then by the second."""
    return np.asarray(high.astype(np.int64) << 32 | low)


def _unpack(packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return packed >> 32, packed & 0xFFFFFFFF


class _TextFile:
    """The texts of the `wanted` rows in a file, from which they can be read in any order."""

    def __init__(
        self, file: BinaryIO, shards: Sequence[SketchedRows], starts: np.ndarray, wanted: np.ndarray
    ) -> None:
        self._file = file
        self._offsets = np.zeros(len(wanted) + 1, np.int64)
        for shard, start in zip(shards, starts, strict=False):
            rows = np.flatnonzero(wanted[start : start + len(shard)])
            if len(rows):
                encoded = [text.encode() for text in shard.texts(rows)]
                self._offsets[start + rows + 1] = lengths(encoded)
                file.write(b"".join(encoded))
        file.flush()
        np.cumsum(self._offsets, out=self._offsets)

    def sizes(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._offsets[rows + 1] - self._offsets[rows])

    def read(self, rows: np.ndarray) -> list[str]:
        unique, positions = np.unique(rows, return_inverse=True)
        places = zip(self.sizes(unique).tolist(), self._offsets[unique].tolist(), strict=True)
        texts = [os.pread(self._file.fileno(), size, offset).decode() for size, offset in places]
        return [texts[position] for position in positions.tolist()]


def _drop(pairs: np.ndarray, texts: _TextFile, dropped: np.ndarray, threshold: float) -> Pairs:
    """Verify sorted pairs, and mark the later row of each as `dropped` if the earlier is kept."""
    later, earlier = _unpack(pairs)
    undecided = ~dropped[later] & ~dropped[earlier]
    later, earlier = later[undecided], earlier[undecided]
    scores = np.empty(len(later))
    for run in slices(texts.sizes(later) + texts.sizes(earlier), _BYTES_AT_ONCE):
        scores[run] = similarities(texts.read(later[run]), texts.read(earlier[run]))
    near = np.flatnonzero(scores >= threshold)
    chosen = []
    for pair, row, twin in zip(near, later[near].tolist(), earlier[near].tolist(), strict=True):
        if not (dropped[row] or dropped[twin]):
            dropped[row] = True
            chosen.append(pair)
    return Pairs(later[chosen], earlier[chosen], scores[chosen])
