"""The transform step's cached work on single shards."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.data.shards import RawShard, cut, digest_rows, read_shard
from corpusmill.executors.parallel import map_shards
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing import shard_jobs
from corpusmill.preprocessing.holdout import HeldOut, splits_of
from corpusmill.preprocessing.masks import ShardSplit
from corpusmill.preprocessing.preparing import CANDIDATES
from corpusmill.preprocessing.relabelling import LabelCount, replacements_for
from corpusmill.preprocessing.surveying import draws_in, labels_in
from corpusmill.recipe import Recipe
from corpusmill.report.profile import Cached
from corpusmill.store import Artifact, Key
from corpusmill.transforms.docify import Docify
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils import progress
from corpusmill.utils.plugins import plugin_source_digest

VERSION = 3
LIBRARIES = ("pyarrow",)


class PreparedShard(NamedTuple):
    raw: RawShard | None
    """None for hold-out candidates, which are gathered from all shards of a file."""
    pieces: list[ShardSplit]


def task_settings(recipe: Recipe) -> dict[str, Any]:
    task = recipe.objective
    return {"inputs": task.inputs, "split_by": task.split_by, "code": plugin_source_digest(task)}


class ShardWork:
    def __init__(self, recipe: Recipe, cached: Cached) -> None:
        self._cached = cached
        self._task = recipe.objective
        self._task_settings = task_settings(recipe)
        self._pipes = {name: recipe.pipe(name) for name in recipe.data}
        self._fingerprints = {name: pipe.fingerprint("fixed") for name, pipe in self._pipes.items()}
        self._surveys: dict[str, Artifact] = {}

    def survey(self, raw: Sequence[RawShard]) -> None:
        """Makes `draws` and `labels` ready for these shards."""

        def survey_one(shard: RawShard) -> tuple[str, Artifact]:
            return shard.digest, self._cached(
                self._key("survey-shard", shard.digest),
                lambda folder: shard_jobs.survey(folder, shard.path, self._task),
            )

        new = [shard for shard in raw if shard.digest not in self._surveys]
        self._surveys.update(map_shards(survey_one, new))

    def draws(self, raw: Sequence[RawShard]) -> Iterator[np.ndarray]:
        return (draws_in(self._surveys[shard.digest]) for shard in raw)

    def labels(self, shard: RawShard) -> list[LabelCount]:
        return labels_in(self._surveys[shard.digest])

    def prepare(
        self,
        raw: Sequence[RawShard],
        held_out: Mapping[str, Mapping[str, HeldOut]],
        scheme: LabelScheme | None,
    ) -> list[PreparedShard]:
        """In file order. The hold-out candidates of a file follow its last shard.

        Only the few candidates depend on the exact limits, so an append redoes no old shard.
        """

        def prepare_one(shard: RawShard) -> Artifact:
            own = held_out.get(shard.corpus, {}) if shard.origin[0] == "train" else {}
            return self._prepare(
                shard, {split: own[split].candidate_limit for split in own}, scheme
            )

        done = []
        with progress.track("Transforming", len(raw)) as show:
            for shard, artifact in zip(raw, map_shards(prepare_one, raw), strict=True):
                done.append((shard, artifact))
                show(len(done), "shards")
        prepared = []
        for (corpus, origin), group in groupby(done, lambda each: (each[0].corpus, each[0].origin)):
            of_file = list(group)
            prepared += [PreparedShard(s, _pieces(corpus, origin, each)) for s, each in of_file]
            aside = [each for _, each in of_file if CANDIDATES in each.files]
            for artifact in self._prepare_candidates(corpus, aside, held_out.get(corpus, {})):
                prepared.append(PreparedShard(None, _pieces(corpus, origin, artifact)))
        return prepared

    def _prepare(
        self, shard: RawShard, limits: dict[str, int], scheme: LabelScheme | None
    ) -> Artifact:
        corpus, split = shard.corpus, shard.origin[0]
        settings = {**self._pipe_settings(corpus), "split": split, "limits": limits}
        # Only what changes in this shard, so that a new class or map entry redoes no other.
        settings["labels"] = replacements = (
            replacements_for(scheme, self.labels(shard)) if scheme else []
        )
        arguments = split, self._task, self._pipes[corpus], limits, replacements
        return self._cached(
            self._key("transform-shard", shard.digest, **settings),
            lambda folder: shard_jobs.prepare(folder, shard.path, *arguments),
        )

    def _prepare_candidates(
        self, corpus: str, shards: Sequence[Artifact], held_out: Mapping[str, HeldOut]
    ) -> Iterator[Artifact]:
        pipe = _without_joining(self._pipes[corpus])

        def prepare(rows: pa.Table) -> Artifact:
            splits = splits_of(rows["_draw"].to_numpy(), held_out)
            rows = rows.append_column("_split", pa.array(splits.tolist(), pa.string()))
            return self._cached(
                self._key("holdout-shard", digest_rows(rows), **self._pipe_settings(corpus)),
                lambda folder: shard_jobs.prepare_candidates(folder, rows, self._task, pipe),
            )

        return map_shards(prepare, cut(read_shard(shard.fetch(CANDIDATES)) for shard in shards))

    def _pipe_settings(self, corpus: str) -> dict[str, Any]:
        return {"corpus": corpus, "transforms": self._fingerprints[corpus]}

    def _key(self, kind: str, rows: str, **settings: Any) -> Key:
        settings = {"task": self._task_settings, **settings}
        return Key(kind, VERSION, settings, {"rows": rows}, libraries=LIBRARIES)


def _pieces(corpus: str, origin: tuple[str, int], shard: Artifact) -> list[ShardSplit]:
    accounts = shard.read_json("account.json")
    return [
        ShardSplit(corpus, split, origin, shard, account) for split, account in accounts.items()
    ]


def _without_joining(pipe: Pipe) -> Pipe:
    """Candidates come from all over a file, so they are no context for each other."""
    transforms = [
        each.model_copy(update={"max_context": 0}) if isinstance(each, Docify) else each
        for each in pipe.transforms
    ]
    return Pipe(transforms, pipe.corpus)
