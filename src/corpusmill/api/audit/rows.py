"""The training rows as a model gets them, with the file, line, id and group of each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.corpora.columns import GROUP
from corpusmill.data.hashing import row_hashes
from corpusmill.data.shards import RawShard, read_shard, roles_only
from corpusmill.preprocessing.masks import KEPT, ShardSplit
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs
from corpusmill.steps.transform import TransformStep


class TrainingRows:
    """Rows are numbered in the order of `tables`. Their texts stay on disk until they are read."""

    def __init__(self, job: Job, artifacts: Inputs) -> None:
        self._job = job
        step = TransformStep(job)
        self._raw = list(step.raw_shards(artifacts))
        self._shards = [each for each in step.training_shards(artifacts) if len(_kept(each))]
        self._starts = np.cumsum([0, *(len(_kept(each)) for each in self._shards)])

    def tables(self) -> Iterator[pa.Table]:
        return (roles_only(shard.rows()).take(_kept(shard)) for shard in self._shards)

    def input_hashes(self) -> np.ndarray:
        return np.concatenate([shard.metadata("_seen")[_kept(shard)] for shard in self._shards])

    def group_hashes(self) -> np.ndarray:
        """The hash of each row's value in `holdout.group_by`, or else of its input."""
        by_file: dict[tuple[str, tuple[str, int]], pa.Table | None] = {}
        hashes = []
        for shard in self._shards:
            if (file := (shard.corpus, shard.origin)) not in by_file:
                by_file[file] = _groups([s for s in self._raw if (s.corpus, s.origin) == file])
            if (groups := by_file[file]) is None:
                hashes.append(shard.metadata("_seen")[_kept(shard)])
            else:
                lines = shard.metadata("_line")[_kept(shard)]
                positions = np.searchsorted(groups["line"].to_numpy(), lines)
                hashes.append(groups["hash"].to_numpy()[positions])
        return np.concatenate(hashes)

    def records(self, numbers: Sequence[int]) -> dict[int, dict[str, Any]]:
        """By number: each row's roles, and its `id`, `file`, `line` and the `unit` of that."""
        wanted, found = np.unique(np.array(numbers, np.int64)), {}
        by_shard = np.split(wanted, np.searchsorted(wanted, self._starts[1:-1]))
        for shard, start, own in zip(self._shards, self._starts, by_shard, strict=False):
            if not len(own):
                continue
            positions = _kept(shard)[own - start]
            split, file_number = shard.origin
            source = self._job.parts[shard.corpus][split][file_number]
            ids = shard.ids()
            for number, row, line, row_id in zip(
                own.tolist(),
                roles_only(shard.rows()).take(positions).to_pylist(),
                shard.metadata("_line")[positions].tolist(),
                [None] * len(own) if ids is None else ids.take(positions).to_pylist(),
                strict=True,
            ):
                place = {"id": row_id, "file": source.name, "line": line, "unit": source.unit}
                found[number] = row | place
        return found


def _kept(shard: ShardSplit) -> np.ndarray:
    return np.flatnonzero(shard.drop_reasons == KEPT)


def _groups(shards: Sequence[RawShard]) -> pa.Table | None:
    """The group's hash by line, for one file. Prepared training rows no longer have their group."""
    if GROUP not in pq.read_schema(shards[0].path).names:
        return None
    tables = (read_shard(shard.path, ["_line", GROUP]) for shard in shards)
    hashed = (pa.table({"line": t["_line"], "hash": row_hashes(t, [GROUP])}) for t in tables)
    return pa.concat_tables(hashed).sort_by("line").combine_chunks()
