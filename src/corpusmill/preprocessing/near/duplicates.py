"""`dedupe.near`: marks each training row that is near an earlier row that is kept."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.data.near.minhash import Sketches, sketch
from corpusmill.data.near.spilled import near_duplicates
from corpusmill.data.shards import read_shard
from corpusmill.executors.parallel import map_shards
from corpusmill.preprocessing.accounting import SAMPLES, samples_at
from corpusmill.preprocessing.masks import KEPT, NEAR_DUPLICATE, ShardSplit
from corpusmill.preprocessing.near.compared import Affixes, affixes_of, whole_rows
from corpusmill.preprocessing.near.sketches import Cached, StoredSketches
from corpusmill.transforms.filters import Dedupe, compared_column
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils import progress


def mark_near_duplicates(
    scope: Sequence[tuple[ShardSplit, int]],
    pipes: Mapping[str, Pipe],
    cached: Cached,
    scratch: Path,
) -> None:
    """Each shard comes with the position of its `dedupe`, which may have no `near`."""
    first, position = scope[0]
    dedupe = pipes[first.corpus].transforms[position]
    if first.split != "train" or not isinstance(dedupe, Dedupe) or not (threshold := dedupe.near):
        return
    shards: list[_Shard] = []
    with progress.track("Hashing for near-duplicates", len(scope)) as show:
        for shard in map_shards(lambda each: _Shard(*each, pipes, threshold, cached), scope):
            shards.append(shard)
            show(len(shards), "shards")
    starts = np.cumsum([0, *map(len, shards)])
    examples: Counter[str] = Counter()
    for rows, twins, similarity in near_duplicates(shards, threshold, scratch):
        numbers = np.searchsorted(starts, rows, side="right") - 1
        for number in np.unique(numbers):
            shard, own = shards[number], np.flatnonzero(numbers == number)
            positions = shard.positions(rows[own] - starts[number])
            shard.split.drop_reasons[positions] = NEAR_DUPLICATE + shard.position
            wanted = own[: SAMPLES - examples[shard.split.corpus]]
            examples[shard.split.corpus] += len(wanted)
            for row, pair in zip(positions.tolist(), wanted, strict=False):
                other = np.searchsorted(starts, twins[pair], side="right") - 1
                twin = shards[other].positions(twins[[pair]] - starts[other])
                [sample] = samples_at(shards[other].split, twin)
                sample |= {"corpus": shards[other].split.corpus, "similarity": similarity[pair]}
                shard.split.resembles[row] = sample


class _Shard:
    """The rows of a shard that nothing else has dropped, as `near_duplicates` reads them."""

    def __init__(
        self,
        split: ShardSplit,
        position: int,
        pipes: Mapping[str, Pipe],
        threshold: float,
        cached: Cached,
    ) -> None:
        self.split, self.position = split, position
        self._kept = split.drop_reasons == KEPT
        self._column = compared_column(position)
        earlier = Pipe(pipes[split.corpus].transforms[:position], split.corpus)
        self._affixes = affixes_of(earlier, pq.read_schema(split.path).names)
        self._sketches = StoredSketches(
            cached,
            (split.shard, split.marks_file),
            _sketch_rows,
            (self._column, self._affixes, threshold),
            {"column": self._column, "affixes": self._affixes, "threshold": threshold},
        )

    def __len__(self) -> int:
        return int(np.count_nonzero(self._kept))

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows are among all rows of the shard."""
        return np.asarray(np.flatnonzero(self._kept)[rows])

    def band(self, number: int) -> np.ndarray:
        return np.asarray(self._sketches.bands()[number][self._kept])

    def bits(self) -> np.ndarray:
        return self._sketches.bits().compress(self._kept, axis=0)

    def texts(self, rows: np.ndarray) -> list[str]:
        marks = self.split.shard.fetch(self.split.marks_file)
        table = _read_rows(marks, self._column).take(self.positions(rows))
        texts, hashes = whole_rows(table, self._affixes)
        # The hash is one more part, and two hashes that differ are never similar.
        return [f"{each:016x}\n{text}" for each, text in zip(hashes.tolist(), texts, strict=True)]


def _read_rows(marks: Path, column: str) -> pa.Table:
    return pa.Table.from_struct_array(read_shard(marks, [column])[column])


def _sketch_rows(marks: Path, column: str, affixes: Affixes, threshold: float) -> Sketches:
    texts, hashes = whole_rows(_read_rows(marks, column), affixes)
    bands, bits = sketch(texts, threshold)
    # Rows with different labels then share no band's key.
    return Sketches(bands ^ hashes.astype(np.uint32), bits)
