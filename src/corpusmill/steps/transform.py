"""Transform: ingested corpora become the train, valid and test rows of the run."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq

from corpusmill.config.sections import SPLITS
from corpusmill.data import near
from corpusmill.data.prepared import (
    COLLECTION,
    DESCRIPTION,
    RAW_VALID,
    TEST_LINES,
    TWINS,
    shard_name,
)
from corpusmill.data.shards import RawShard, count_rows, write_shard
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing import accounting, masks
from corpusmill.preprocessing.collection import cached_collection
from corpusmill.preprocessing.generated_rows import account_for_generation
from corpusmill.preprocessing.given_targets import mark_held_out_targets
from corpusmill.preprocessing.holdout import HeldOut
from corpusmill.preprocessing.masks import ShardSplit
from corpusmill.preprocessing.mined_negatives import account_for_mining
from corpusmill.preprocessing.must_pass import MustPassFile
from corpusmill.preprocessing.near.duplicates import mark_near_duplicates
from corpusmill.preprocessing.near.overlap import NearOverlap
from corpusmill.preprocessing.preparing import VALID_AS_READ
from corpusmill.preprocessing.search_counts import count_queries
from corpusmill.preprocessing.shard_cache import (
    LIBRARIES,
    VERSION,
    PreparedShard,
    ShardCache,
    task_settings,
)
from corpusmill.preprocessing.twins import find_twins
from corpusmill.recipe.job import Job
from corpusmill.report import DataReport
from corpusmill.report.conflicts import count_conflicts
from corpusmill.report.profile import write_profile
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.gate_checks import check_gate
from corpusmill.steps.ingest import empty_documents, ingested_shards
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.transforms.base import files_of
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

# Raise the added number if only this step's own files change. The shards then stay cached.
_VERSION = VERSION + 4
# Without a model no score needs the near twins, and on more rows they would slow the step down.
_MAX_SHARDS_FOR_TWINS = 50


class _Prepared(NamedTuple):
    raw: list[RawShard]
    cache: ShardCache
    scheme: LabelScheme | None
    held_out: dict[str, dict[str, HeldOut]]
    shards: list[PreparedShard]
    splits: list[ShardSplit]


class TransformStep(Step):
    kind = "transform"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._passes = {step.name: step.corpus for step in pass_steps(job)}
        self.needs = (*(f"ingest {corpus}" for corpus in self.recipe.data), *self._passes)
        self._must_pass = MustPassFile(job)

    def key(self, inputs: Inputs) -> Key:
        recipe = self.recipe
        corpora = {
            name: {
                "position": position,
                "own transforms": len(corpus.transforms),
                "transforms": (pipe := recipe.pipe(name)).fingerprint("fixed"),
                "specials": pipe.specials(),
            }
            for position, (name, corpus) in enumerate(recipe.data.items())
        }
        for name, generate in recipe.generated.items():
            corpora[name]["generate"] = {"min_score": generate.min_score}
        digests = {f"the rows of {name}": inputs[f"ingest {name}"].digest() for name in corpora}
        digests |= {f"the result of {name}": inputs[name].digest() for name in self._passes}
        return Key(
            self.kind,
            _VERSION,
            settings={
                "task": task_settings(recipe),
                "data": corpora,
                "holdout": recipe.holdout and recipe.holdout.model_dump(exclude_none=True),
                "labels": recipe.labels.model_dump(exclude_none=True),
                "checks": {"remove_overlap": recipe.checks.remove_overlap},
                "near-duplicate search": near.VERSION,
                "near twins": self._finds_twins(inputs),
                **self._must_pass.settings(),
            },
            inputs=digests,
            files=self._must_pass.digests,
            libraries=(*LIBRARIES, *near.LIBRARIES),
        )

    def files(self) -> list[Path]:
        pipes = map(self.recipe.pipe, self.recipe.data)
        return [file for pipe in pipes for each in pipe.transforms for file in files_of(each)]

    def build(self, folder: Path, inputs: Inputs) -> None:
        raw, cache, scheme, held_out, prepared, splits = self._prepare(folder, inputs)
        corpora = {name: self._count_rows(name, splits, inputs) for name in self.recipe.data}
        for name, corpus in corpora.items():
            labels = ((shard, cache.labels(shard)) for shard in raw if shard.corpus == name)
            corpus["labels"] = accounting.account_for_labels(scheme, labels)
        for name, generate in self.recipe.generated.items():
            counts = account_for_generation(inputs[f"generate {name}"], generate.min_score)
            corpora[name]["generated"] = counts | cache.generated_classes(raw, name, scheme)
        for name, corpus in corpora.items():
            if mined := inputs.get(f"mine {name}"):
                corpus["mined"] = account_for_mining(mined, self.recipe.hard_negatives)
        self._refuse_empty_corpora(corpora)
        self._write_kept_rows(splits, cache, folder)
        if self.recipe.objective.roles.are_for_search:
            for position, (name, corpus) in enumerate(corpora.items()):
                self._write_collection(name, position, folder, inputs)
                corpus["search"] = _count_for_search(folder, position, inputs[f"ingest {name}"])
        write_shard(accounting.lines_of_test_rows(splits), folder / TEST_LINES)
        accounting.write_ids(splits, list(corpora), folder)
        declared = [self.recipe.pipe(name).specials() for name in corpora]
        write_json(
            folder / DESCRIPTION,
            {
                "corpora": list(corpora),
                "inputs": self._inputs_of_all(raw),
                "rows": {
                    split: sum(corpus["splits"][split]["rows"] for corpus in corpora.values())
                    for split in SPLITS
                },
                "specials": {
                    side: list(dict.fromkeys(token for each in declared for token in each[side]))
                    for side in ("source", "target")
                },
            },
        )
        write_json(folder / "labels.json", accounting.first_labels(splits))
        write_json(
            folder / "report.json",
            {"corpora": corpora, "held_out": accounting.account_for_holdout(held_out)},
        )
        conflicts = count_conflicts(splits, scheme, folder.parent)
        write_profile(folder, prepared, conflicts, self.cached_shard)
        if self._finds_twins(inputs):
            write_json(folder / TWINS, find_twins(self.recipe, splits, self.cached_shard))

    def _finds_twins(self, inputs: Inputs) -> bool:
        shards = sum(len(inputs[f"ingest {name}"].under("train")) for name in self.recipe.data)
        return self.recipe.model is not None or shards <= _MAX_SHARDS_FOR_TWINS

    def training_shards(self, inputs: Inputs) -> list[ShardSplit]:
        """The cached shards that `train/` was made from, which know the line of each row."""
        with self.job.store.attempt(self.kind) as folder:
            splits = self._prepare(folder, inputs).splits
        return [each for each in splits if each.split == "train"]

    def _prepare(self, folder: Path, inputs: Inputs) -> _Prepared:
        """Split and transform the shards, and mark the rows to drop."""
        raw = list(self.raw_shards(inputs))
        cache = ShardCache(self.recipe, self.cached_shard)
        scheme = cache.label_scheme(raw)
        held_out = cache.choose_held_out(raw, self.job.parts, folder.parent)
        prepared = cache.prepare(raw, held_out, scheme)
        splits = [each for shard in prepared for each in shard.splits]
        self._mark_dropped_rows(splits, scheme, folder)
        return _Prepared(raw, cache, scheme, held_out, prepared, splits)

    def check(self, output: Artifact) -> None:
        report = DataReport(self.job, output)
        for warning in report.warnings():
            logger.warning("%s", warning)
        report.enforce()
        check_gate(self.job, output)

    def raw_shards(self, inputs: Inputs) -> Iterator[RawShard]:
        for corpus in self.recipe.data:
            passes = [inputs[name] for name, own in self._passes.items() if own == corpus]
            yield from ingested_shards(corpus, inputs[f"ingest {corpus}"], passes)

    def _inputs_of_all(self, raw: list[RawShard]) -> list[str]:
        """The task's input roles that every corpus has."""
        one_each = {shard.corpus: shard for shard in raw}.values()
        columns = [
            [name for path in shard.paths for name in pq.read_schema(path).names]
            for shard in one_each
        ]
        # Any conversation may come without tools, so a model never needs them.
        roles = [role for role in self.recipe.objective.inputs if role != "tools"]
        return [role for role in roles if all(role in c for c in columns)]

    def _mark_dropped_rows(
        self, splits: list[ShardSplit], scheme: LabelScheme | None, folder: Path
    ) -> None:
        """Mark duplicates and overlap, and write the must-pass rows into `folder`."""
        corpora, scratch = self.recipe.data, folder.parent
        pipes = {name: self.recipe.pipe(name) for name in corpora}
        lists = {name: (pipes[name].names, len(corpora[name].transforms)) for name in corpora}
        scopes = masks.dedupe_scopes(splits, lists)
        # First, so that `dedupe` never keeps a model's label in place of a real one.
        generated = self.recipe.generated.items()
        masks.mark_labelled_inputs(splits, [n for n, each in generated if each.role == "label"])
        for scope in scopes:
            masks.mark_duplicates(scope, scratch)
        if self.recipe.checks.remove_overlap:
            masks.mark_overlap(splits)
            if self.recipe.objective.roles.are_for_search:
                masks.mark_overlap(splits, "valid", among=("test",))
        near_overlap = None
        if self.recipe.checks.remove_overlap == "near":
            near_overlap = NearOverlap(self.recipe, splits, self.cached_shard)
            near_overlap.mark_held_out()
        self._must_pass.set_aside(scheme, splits, folder, near_overlap)
        mark_held_out_targets(self.recipe, splits, self._must_pass)
        # Last, so that no row is dropped in favour of one that is then removed as overlap.
        for scope in scopes:
            mark_near_duplicates(scope, pipes, self.cached_shard, scratch)

    def _count_rows(self, corpus: str, splits: list[ShardSplit], inputs: Inputs) -> dict[str, Any]:
        """The report's section for a corpus: the rows read, kept and dropped."""
        names = self.recipe.pipe(corpus).names
        return {
            "files": inputs[f"ingest {corpus}"].read_json("report.json"),
            "splits": {
                split: accounting.account_for_split(_select(splits, corpus, split), names)
                for split in SPLITS
            },
        }

    def _refuse_empty_corpora(self, corpora: dict[str, Any]) -> None:
        for name, corpus in corpora.items():
            if "train" in corpus["files"] and not corpus["splits"]["train"]["rows"]:
                causes = accounting.why_none_is_left(corpus)
                first_file = self.job.parts[name]["train"][0].name
                raise InputError.at(
                    first_file, None, f"Nothing of {name} is left to train on: {causes}"
                )

    def _write_kept_rows(self, splits: list[ShardSplit], cache: ShardCache, folder: Path) -> None:
        for position, corpus in enumerate(self.recipe.data):
            for split in SPLITS:
                for number, path in enumerate(cache.kept_rows(_select(splits, corpus, split))):
                    link_or_copy(path, folder / shard_name(split, position, number))
            for number, valid in enumerate(_select(splits, corpus, "valid")):
                target = folder / shard_name(RAW_VALID, position, number)
                link_or_copy(valid.shard.fetch(VALID_AS_READ), target)

    def _write_collection(self, corpus: str, position: int, folder: Path, inputs: Inputs) -> None:
        ingested, pipe = inputs[f"ingest {corpus}"], self.recipe.pipe(corpus)
        shards = cached_collection(ingested, pipe, self.cached_shard)
        for number, name in enumerate(shards.files):
            link_or_copy(shards.fetch(name), folder / shard_name(COLLECTION, position, number))


def _count_for_search(folder: Path, position: int, ingested: Artifact) -> dict[str, Any]:
    """The report's counts of a corpus's documents, and of the queries in each split."""
    shards = {
        split: sorted(folder.glob(f"{split}/{position:03}-*")) for split in (*SPLITS, COLLECTION)
    }
    return {
        "documents": sum(map(count_rows, shards[COLLECTION])),
        "empty_documents": empty_documents(ingested),
        "splits": {split: count_queries(shards[split]) for split in SPLITS if shards[split]},
    }


def _select(splits: list[ShardSplit], corpus: str, split: str) -> list[ShardSplit]:
    return [each for each in splits if (each.corpus, each.split) == (corpus, split)]
