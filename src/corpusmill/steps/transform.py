"""Transform: ingested corpora become the train, valid and test rows of the run."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from corpusmill.config.sections import SPLITS
from corpusmill.data.prepared import AS_READ, DESCRIPTION, shard_name
from corpusmill.data.shards import RawShard
from corpusmill.executors.parallel import map_shards
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.preprocessing import accounting, holdout, masks, shard_jobs
from corpusmill.preprocessing.masks import ShardSplit
from corpusmill.preprocessing.preparing import VALID_AS_READ
from corpusmill.preprocessing.relabelling import LABEL_ROLES, scheme_for
from corpusmill.report import DataReport
from corpusmill.report.profile import write_profile
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.evaluate import check_references
from corpusmill.steps.shard_work import LIBRARIES, VERSION, ShardWork, task_settings
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.transforms.base import files_of
from corpusmill.utils.digests import digest_bytes
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_MASK_VERSION = 1


class TransformStep(Step):
    kind = "transform"

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(f"ingest {corpus}" for corpus in self.recipe.data)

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
        return Key(
            self.kind,
            VERSION,
            settings={
                "task": task_settings(recipe),
                "data": corpora,
                "holdout": recipe.holdout and recipe.holdout.model_dump(),
                "labels": recipe.labels.model_dump(exclude_none=True),
                "checks": {"remove_overlap": recipe.checks.remove_overlap},
            },
            inputs={f"the rows of {name}": inputs[f"ingest {name}"].digest() for name in corpora},
            libraries=LIBRARIES,
        )

    def files(self) -> list[Path]:
        pipes = map(self.recipe.pipe, self.recipe.data)
        return [file for pipe in pipes for each in pipe.transforms for file in files_of(each)]

    def build(self, folder: Path, inputs: Inputs) -> None:
        raw = list(self._raw_shards(inputs))
        work = ShardWork(self.recipe, self.cached_shard)
        scheme = self._label_scheme(raw, work)
        held_out = self._choose_held_out(raw, work)
        prepared = work.prepare(raw, held_out, scheme)
        pieces = [piece for shard in prepared for piece in shard.pieces]
        self._mark_rows_to_leave_out(pieces, folder.parent)
        corpora = {name: self._account(name, pieces, inputs) for name in self.recipe.data}
        for name, corpus in corpora.items():
            labels = ((shard, work.labels(shard)) for shard in raw if shard.corpus == name)
            corpus["labels"] = accounting.account_for_labels(scheme, labels)
        self._refuse_empty_corpora(corpora)
        self._write_kept_rows(pieces, folder)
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
        write_json(folder / "labels.json", accounting.first_labels(pieces))
        write_json(
            folder / "report.json",
            {"corpora": corpora, "held_out": accounting.account_for_holdout(held_out)},
        )
        write_profile(folder, prepared, self.cached_shard)

    def check(self, output: Artifact) -> None:
        report = DataReport(self.job, output)
        for warning in report.warnings():
            logger.warning("%s", warning)
        report.enforce()
        check_references(self.job, output)

    def _raw_shards(self, inputs: Inputs) -> Iterator[RawShard]:
        for corpus in self.recipe.data:
            ingested = inputs[f"ingest {corpus}"]
            for split in SPLITS:
                for name, digest in ingested.under(split).items():
                    origin = split, int(Path(name).name.split("-")[0])
                    yield RawShard(corpus, origin, ingested, name, digest)

    def _inputs_of_all(self, raw: list[RawShard]) -> list[str]:
        one_each = {shard.corpus: shard for shard in raw}.values()
        given = [pq.read_schema(shard.path).names for shard in one_each]
        return [
            role for role in self.recipe.objective.inputs if all(role in each for each in given)
        ]

    def _label_scheme(self, raw: list[RawShard], work: ShardWork) -> LabelScheme | None:
        roles = set(LABEL_ROLES) & set(self.recipe.objective.roles.allowed)
        if not roles:
            return None
        work.survey(raw)
        # Test files stay out where possible, so that editing them retrains nothing.
        learnt = [shard for shard in raw if shard.origin[0] != "test"] or raw
        labels = (label for shard in learnt for label in work.labels(shard))
        return scheme_for(self.recipe.labels, labels, tags="tags" in roles)

    def _choose_held_out(
        self, raw: list[RawShard], work: ShardWork
    ) -> dict[str, dict[str, holdout.HeldOut]]:
        wanted = {name: self.recipe.held_out_fractions(name) for name in self.recipe.data}
        if not (self.recipe.holdout and any(wanted.values())):
            return {}
        training = [shard for shard in raw if shard.origin[0] == "train"]
        work.survey(training)
        draws = {
            name: partial(work.draws, [shard for shard in training if shard.corpus == name])
            for name in wanted
        }
        fractions = [fraction for splits in wanted.values() for fraction in splits.values()]
        if holdout.is_too_small(draws.values(), fractions):
            return {}
        return holdout.choose(draws, wanted, self.recipe.holdout.max_rows)

    def _mark_rows_to_leave_out(self, pieces: list[ShardSplit], scratch: Path) -> None:
        corpora = self.recipe.data
        lists = {
            name: (self.recipe.pipe(name).names, len(corpora[name].transforms)) for name in corpora
        }
        for scope in masks.dedupe_scopes(pieces, lists):
            masks.mark_duplicates(scope, scratch)
        if self.recipe.checks.remove_overlap:
            masks.mark_overlap(pieces)

    def _account(self, corpus: str, pieces: list[ShardSplit], inputs: Inputs) -> dict[str, Any]:
        names = self.recipe.pipe(corpus).names
        return {
            "files": inputs[f"ingest {corpus}"].read_json("report.json"),
            "splits": {
                split: accounting.account_for_split(_of(pieces, corpus, split), names)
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

    def _write_kept_rows(self, pieces: list[ShardSplit], folder: Path) -> None:
        def kept_rows(piece: ShardSplit) -> Path:
            keep = piece.drop_reasons == masks.KEPT
            if keep.all():
                return piece.path
            inputs = {"rows": piece.shard.files[piece.file], "mask": digest_bytes(keep.tobytes())}
            filtered = self.cached_shard(
                Key("masked-shard", _MASK_VERSION, inputs=inputs, libraries=LIBRARIES),
                lambda into: shard_jobs.keep_rows(into, piece.path, keep),
            )
            return filtered.fetch("rows.parquet")

        for position, corpus in enumerate(self.recipe.data):
            for split in SPLITS:
                filled = (
                    p for p in _of(pieces, corpus, split) if (p.drop_reasons == masks.KEPT).any()
                )
                for number, path in enumerate(map_shards(kept_rows, filled)):
                    link_or_copy(path, folder / shard_name(split, position, number))
            for number, piece in enumerate(_of(pieces, corpus, "valid")):
                target = folder / shard_name(AS_READ, position, number)
                link_or_copy(piece.shard.fetch(VALID_AS_READ), target)


def _of(pieces: list[ShardSplit], corpus: str, split: str) -> list[ShardSplit]:
    return [piece for piece in pieces if (piece.corpus, piece.split) == (corpus, split)]
