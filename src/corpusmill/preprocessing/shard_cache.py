"""Prepares raw shards in parallel. Each result is cached, so appending rows redoes few shards."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.config.generating import Generate
from corpusmill.corpora.sources import DataSource
from corpusmill.data.shards import RawShard, cut, digest_rows, read_shard
from corpusmill.executors.parallel import map_shards
from corpusmill.objectives.common.label_values import as_label_list, check_beside_lists
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing import holdout, shard_jobs
from corpusmill.preprocessing.generated_rows import check_same_kind, classes_in, in_notation
from corpusmill.preprocessing.holdout import HeldOut
from corpusmill.preprocessing.masks import KEPT, ShardSplit
from corpusmill.preprocessing.preparing import CANDIDATES
from corpusmill.preprocessing.relabelling import (
    LABEL_ROLES,
    LabelCount,
    Replacements,
    replacements_for,
    scheme_for,
)
from corpusmill.preprocessing.surveying import read_label_counts, read_split_hashes
from corpusmill.preprocessing.time_holdout import choose_newest
from corpusmill.recipe import Recipe
from corpusmill.store import Artifact, Key
from corpusmill.store.store import Build
from corpusmill.transforms.docify import Docify
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils import progress
from corpusmill.utils.digests import digest_bytes
from corpusmill.utils.plugins import plugin_source_digest

VERSION = 3
LIBRARIES = ("pyarrow",)
_MASK_VERSION = 1


class PreparedShard(NamedTuple):
    raw: RawShard | None
    """None for hold-out candidates, which are gathered from all shards of a file."""
    splits: list[ShardSplit]


def task_settings(recipe: Recipe) -> dict[str, Any]:
    task = recipe.objective
    return {"inputs": task.inputs, "split_by": task.split_by, "code": plugin_source_digest(task)}


class ShardCache:
    def __init__(self, recipe: Recipe, cached: Callable[[Key, Build], Artifact]) -> None:
        self._recipe = recipe
        self._cached = cached
        self._task = recipe.objective
        self._task_settings = task_settings(recipe)
        self._pipes = {name: recipe.pipe(name) for name in recipe.data}
        self._fingerprints = {name: pipe.fingerprint("fixed") for name, pipe in self._pipes.items()}
        self._surveys: dict[tuple[str, str], Artifact] = {}
        """By corpus, and by the name of the shard."""
        self._given_scheme: LabelScheme | None = None
        """If a model generates labels: the scheme of those that the files have."""
        self._mixed: set[str] = set()
        """The corpora that have both plain labels and lists, and so are read as lists."""

    def label_scheme(self, raw: Sequence[RawShard]) -> LabelScheme | None:
        roles = set(LABEL_ROLES) & set(self._task.roles.allowed)
        if not roles:
            return None
        self._survey(raw)
        for corpus in self._recipe.data:
            self._note_mixed_labels(corpus, [shard for shard in raw if shard.corpus == corpus])
        # Test files stay out where possible, so that editing them retrains nothing.
        shards = [shard for shard in raw if shard.origin[0] != "test"] or raw
        given = [shard for shard in raw if not self._generate(shard)]
        if self._recipe.generated and given:
            self._check_generated_kinds(raw, [s for s in given if s.origin[0] != "test"] or given)
            self._given_scheme = self._scheme_of(given, tags=False)
        return self._scheme_of(shards, tags="tags" in roles)

    def _check_generated_kinds(self, raw: Sequence[RawShard], given: Sequence[RawShard]) -> None:
        for corpus in self._recipe.generated:
            own = [shard for shard in raw if self._generate(shard) and shard.corpus == corpus]
            of_files, of_model = (
                (label for shard in shards for label in self._as_read(shard))
                for shards in (given, own)
            )
            check_same_kind(self._recipe.labels, of_files, of_model, corpus)

    def _scheme_of(self, shards: Sequence[RawShard], *, tags: bool) -> LabelScheme | None:
        labels = (label for shard in shards for label in self.labels(shard))
        return scheme_for(self._recipe.labels, labels, tags=tags)

    def generated_classes(
        self, raw: Sequence[RawShard], corpus: str, scheme: LabelScheme | None
    ) -> dict[str, Any]:
        """For the report: how the classes that a model gave `corpus` compare with the files'."""
        if scheme is None or scheme.kind == "regression":
            return {}
        given = [shard for shard in raw if not self._generate(shard)]
        own = [shard for shard in raw if self._generate(shard) and shard.corpus == corpus]
        known, generated = (
            classes_in(scheme, (label.value for shard in shards for label in self.labels(shard)))
            for shards in (given, own)
        )
        new = sorted(generated - known) if known else []
        return {"new_classes": new, "shared_classes": len(generated & known)}

    def _generate(self, shard: RawShard) -> Generate | None:
        """The settings of the model that has filled a role of this shard's rows, if one has."""
        return self._recipe.data[shard.corpus].generate if shard.origin[0] == "train" else None

    def _min_score(self, shard: RawShard) -> float | None:
        generate = self._generate(shard)
        return generate.min_score if generate else None

    def _survey_of(self, shard: RawShard) -> Artifact:
        return self._surveys[shard.corpus, shard.name]

    def choose_held_out(
        self,
        raw: Sequence[RawShard],
        sources: Mapping[str, Mapping[str, Sequence[DataSource]]],
        scratch: Path,
    ) -> dict[str, dict[str, HeldOut]]:
        """Which training rows to hold out, by corpus and split."""
        wanted = {name: self._recipe.held_out_fractions(name) for name in self._recipe.data}
        if not (self._recipe.holdout and any(wanted.values())):
            return {}
        training = [shard for shard in raw if shard.origin[0] == "train"]
        # Generated rows have no say: overlap removal drops those whose input is held out.
        training = [shard for shard in training if not self._generate(shard)]
        self._survey(training)

        def draws_of(corpus: str) -> Iterator[np.ndarray]:
            return (read_split_hashes(self._survey_of(s)) for s in training if s.corpus == corpus)

        draws = {name: partial(draws_of, name) for name in wanted}
        fractions = [fraction for splits in wanted.values() for fraction in splits.values()]
        if holdout.is_too_small(draws.values(), fractions):
            return {}
        if self._recipe.holdout.by_time:
            return choose_newest(training, sources, draws, wanted, self._recipe.holdout, scratch)
        return holdout.choose(draws, wanted, self._recipe.holdout.max_rows)

    def _survey(self, raw: Sequence[RawShard]) -> None:
        """Count each shard's labels, and hash its rows for the hold-out."""

        def survey_one(shard: RawShard) -> tuple[tuple[str, str], Artifact]:
            # A survey has the id of each label's first row, which may be an e-mail address.
            pipe = Pipe(self._pipes[shard.corpus].redactions, shard.corpus)
            settings = {"transforms": pipe.fingerprint("fixed")} if pipe.redactions else {}
            # Only `generate` changes what is counted here.
            read = shard if self._generate(shard) else shard._replace(passes=())
            min_score = self._min_score(shard)
            return (shard.corpus, shard.name), self._cached(
                self._key("survey-shard", read.digests, min_score, **settings),
                lambda folder: shard_jobs.survey(folder, read.paths, self._task, pipe, min_score),
            )

        new = [shard for shard in raw if (shard.corpus, shard.name) not in self._surveys]
        self._surveys.update(map_shards(survey_one, new))

    def _note_mixed_labels(self, corpus: str, raw: Sequence[RawShard]) -> None:
        forms = {type(label.value) for shard in raw for label in self._as_read(shard)[:1]}
        if len(forms) > 1:
            values = [label.value for shard in raw for label in self._as_read(shard)]
            check_beside_lists(self._recipe.labels, values)
            self._mixed.add(corpus)

    def _as_read(self, shard: RawShard) -> list[LabelCount]:
        return read_label_counts(self._survey_of(shard))

    def labels(self, shard: RawShard) -> list[LabelCount]:
        labels, settings = self._as_read(shard), self._recipe.labels
        if shard.corpus in self._mixed:
            labels = [each._replace(value=as_label_list(settings, each.value)) for each in labels]
        given = self._given_scheme
        if given and given.notation != "name" and self._generate(shard):
            labels = [
                each._replace(value=in_notation(given, each.value, shard.corpus)) for each in labels
            ]
        return labels

    def prepare(
        self,
        raw: Sequence[RawShard],
        held_out: Mapping[str, Mapping[str, HeldOut]],
        scheme: LabelScheme | None,
    ) -> list[PreparedShard]:
        """Transform the shards, in file order. A file's hold-out candidates follow its last shard.

        Candidates are the few rows that may be held out. Only they depend on the exact hold-out
        thresholds, which move when rows are appended, so the other rows stay cached.
        """

        def prepare_one(shard: RawShard) -> Artifact:
            own = held_out.get(shard.corpus, {}) if shard.origin[0] == "train" else {}
            limits = holdout.shard_limits(own, lambda: read_split_hashes(self._survey_of(shard)))
            return self._prepare(shard, limits, scheme)

        done = []
        with progress.track("Transforming", len(raw)) as show:
            for shard, artifact in zip(raw, map_shards(prepare_one, raw), strict=True):
                done.append((shard, artifact))
                show(len(done), "shards")
        prepared = []
        for (corpus, origin), group in groupby(done, lambda each: (each[0].corpus, each[0].origin)):
            of_file = list(group)
            prepared += [PreparedShard(s, _splits(corpus, origin, each)) for s, each in of_file]
            aside = [each for _, each in of_file if CANDIDATES in each.files]
            for artifact in self._prepare_candidates(corpus, aside, held_out.get(corpus, {})):
                prepared.append(PreparedShard(None, _splits(corpus, origin, artifact)))
        return prepared

    def kept_rows(self, splits: Sequence[ShardSplit]) -> Iterator[Path]:
        """For each split that has rows left, a file without those that are marked as dropped."""

        def filter_one(split: ShardSplit) -> Path:
            keep = split.drop_reasons == KEPT
            if keep.all():
                return split.path
            inputs = {"rows": split.shard.files[split.file], "mask": digest_bytes(keep.tobytes())}
            return self._cached(
                Key("masked-shard", _MASK_VERSION, inputs=inputs, libraries=LIBRARIES),
                lambda folder: shard_jobs.keep_rows(folder, split.path, keep),
            ).fetch("rows.parquet")

        return map_shards(filter_one, (s for s in splits if (s.drop_reasons == KEPT).any()))

    def _prepare(
        self, shard: RawShard, limits: holdout.Limits, scheme: LabelScheme | None
    ) -> Artifact:
        corpus, split = shard.corpus, shard.origin[0]
        settings = {**self._pipe_settings(corpus), "split": split, "limits": limits}
        # The key has only this shard's label replacements, so a new class redoes no other shard.
        replacements: Replacements = []
        if scheme or corpus in self._mixed:
            replacements = replacements_for(scheme, self._as_read(shard), self.labels(shard))
        min_score = self._min_score(shard)
        arguments = split, self._task, self._pipes[corpus], limits, replacements, min_score
        return self._cached(
            self._key("transform-shard", shard.digests, min_score, **settings, labels=replacements),
            lambda folder: shard_jobs.prepare(folder, shard.paths, *arguments),
        )

    def _prepare_candidates(
        self, corpus: str, shards: Sequence[Artifact], held_out: Mapping[str, HeldOut]
    ) -> Iterator[Artifact]:
        pipe = _without_joining(self._pipes[corpus])

        def prepare(rows: pa.Table) -> Artifact:
            splits = holdout.splits_of(rows["_draw"].to_numpy(), held_out)
            rows = rows.append_column("_split", pa.array(splits.tolist(), pa.string()))
            inputs = {"rows": digest_rows(rows)}
            return self._cached(
                self._key("holdout-shard", inputs, **self._pipe_settings(corpus)),
                lambda folder: shard_jobs.prepare_candidates(folder, rows, self._task, pipe),
            )

        return map_shards(prepare, cut(read_shard(shard.fetch(CANDIDATES)) for shard in shards))

    def _pipe_settings(self, corpus: str) -> dict[str, Any]:
        return {"corpus": corpus, "transforms": self._fingerprints[corpus]}

    def _key(
        self, kind: str, inputs: dict[str, str], min_score: float | None = None, **settings: Any
    ) -> Key:
        settings = {"task": self._task_settings, **settings}
        if min_score is not None:
            settings["min_score"] = min_score
        return Key(kind, VERSION, settings, inputs, libraries=LIBRARIES)


def _splits(corpus: str, origin: tuple[str, int], shard: Artifact) -> list[ShardSplit]:
    counts = shard.read_json("account.json")
    return [ShardSplit(corpus, split, origin, shard, counts[split]) for split in counts]


def _without_joining(pipe: Pipe) -> Pipe:
    """Stop `docify` from joining rows, because candidates are not neighbours in their file."""
    transforms = [
        each.model_copy(update={"max_context": 0}) if isinstance(each, Docify) else each
        for each in pipe.transforms
    ]
    return Pipe(transforms, pipe.corpus)
