"""Sums of the shards' word counts. After a small change, the last sum is corrected."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.data.shards import read_shard
from corpusmill.steps.base import Step
from corpusmill.store import Artifact, Key, write_json
from corpusmill.utils.digests import digest_json
from corpusmill.vocab.counting import COUNTS
from corpusmill.vocab.summing import corrected, in_even_chunks, small_sum, sum_counts

_VERSION = 1
_SUM = "counts.parquet"
_PARTS = "parts.json"
_NOTE = "last sum"


class Part(NamedTuple):
    """The counts of one side of one shard."""

    artifact: str
    file: str
    digest: str


class WordSum(NamedTuple):
    artifact: Artifact
    parts: list[Part]

    def tables(self) -> Iterator[pa.Table]:
        """The counts, most frequent first."""
        with pq.ParquetFile(self.artifact.fetch(_SUM)) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, use_threads=False)


class WordSums:
    """Each sum has a `name`, under which the recipe's next run finds it."""

    def __init__(self, step: Step) -> None:
        self._step, self._store = step, step.job.store
        self._memory = threading.Lock()
        """Sums may be corrected side by side. One from scratch needs more memory, so it waits."""

    def of_shards(self, name: Sequence[str], shards: Sequence[Artifact], file: str) -> WordSum:
        parts = [Part(shard.name, file, shard.files[file]) for shard in shards]
        return self._sum(name, parts, (read_shard(shard.fetch(file)) for shard in shards))

    def of_sums(self, name: Sequence[str], sums: Sequence[WordSum]) -> WordSum:
        if len(sums) == 1:
            return sums[0]
        parts = [part for each in sums for part in each.parts]
        return self._sum(name, parts, (table for each in sums for table in each.tables()))

    def _sum(self, name: Sequence[str], parts: list[Part], tables: Iterable[pa.Table]) -> WordSum:
        """`tables` add up to the same as `parts`, and are read only if no sum can be corrected."""
        subject = _NOTE, self._step.recipe.name, *name

        def build(folder: Path) -> None:
            last = None if self._step.forced else self._store.read_note(*subject)
            counts = self._corrected(last, parts) if last else None
            if counts is None:
                with self._memory:
                    _write_sum(sum_counts(tables, folder.parent), folder / _SUM)
            else:
                _write_sum(counts, folder / _SUM)
            write_json(folder / _PARTS, parts)

        key = Key("count-sum", _VERSION, inputs={"the counts": digest_json(parts)})
        artifact = self._step.cached_shard(key, build)
        self._store.write_note(*subject, value=artifact.name)
        return WordSum(artifact, parts)

    def _corrected(self, last: str, parts: list[Part]) -> Iterator[pa.Table] | None:
        """The sum named `last`, plus the parts that it lacks and minus those that are gone."""
        if (artifact := self._find(last)) is None:
            return None
        earlier = WordSum(artifact, [Part(*part) for part in artifact.read_json(_PARTS)])
        times = Counter(parts)
        times.subtract(earlier.parts)
        changed = {part: factor for part, factor in times.items() if factor}
        if len(changed) >= len(parts):
            return None
        files = []
        for part, factor in changed.items():
            shard = self._find(part.artifact)
            if shard is None or shard.files.get(part.file) != part.digest:
                return None
            files.append((shard.fetch(part.file), factor))
        change = small_sum(_multiplied(read_shard(path), factor) for path, factor in files)
        return None if change is None else corrected(earlier.tables, change)

    def _find(self, name: str) -> Artifact | None:
        return self._store.find_by_digest(*name.split("/"))


def _write_sum(counts: Iterable[pa.Table], path: Path) -> None:
    with pq.ParquetWriter(path, COUNTS, use_dictionary=False, compression="lz4") as file:
        for chunk in in_even_chunks(counts):
            file.write_table(chunk)


def _multiplied(counts: pa.Table, factor: int) -> pa.Table:
    return pa.table([counts["token"], pc.multiply(counts["count"], factor)], schema=COUNTS)
