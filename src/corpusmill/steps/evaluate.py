"""Evaluate: one model, loaded afresh and scored on the raw test rows."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill import progress
from corpusmill.card import MODEL, TRAINED_ON, Card, read_trained_on
from corpusmill.errors import OutOfScopeError
from corpusmill.evaluation.predictor import Predictor
from corpusmill.evaluation.reports import write_reports
from corpusmill.evaluation.scores import METRICS, Result, answer_cases, summarise, write_results
from corpusmill.objectives import Objective
from corpusmill.registry import plugin_source_digest
from corpusmill.shards.files import read_shard
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.finetune import objective_settings, write_card
from corpusmill.steps.job import Job
from corpusmill.steps.prepared import PreparedData
from corpusmill.store import Artifact, Key, write_json

logger = logging.getLogger(__name__)

_VERSION = 2
_LIBRARIES = (
    *("rouge-score", "sacrebleu", "scikit-learn", "scipy", "seqeval"),
    *("tokenizers", "torch", "transformers"),
)


class EvaluateStep(Step):
    """Scores the run's own export. The key is the model and the test set, whatever the model's
    part in the run, so that today's candidate is cached as tomorrow's champion."""

    kind = "evaluate"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("transform", "finetune")

    def key(self, inputs: Inputs) -> Key:
        export = self._export(inputs)
        return self._key(inputs, _code_of(export), {"the model": export.digest(MODEL)})

    def build(self, folder: Path, inputs: Inputs) -> None:
        self._score(Predictor(self._export(inputs).folder / MODEL), folder, inputs)

    def _export(self, inputs: Inputs) -> Artifact:
        return inputs["finetune"]

    def _key(self, inputs: Inputs, settings: dict[str, Any], digests: dict[str, str]) -> Key:
        data, objective = PreparedData(inputs["transform"]), self.recipe.objective
        return Key(
            self.kind,
            _VERSION,
            {
                "task": [self.recipe.task, objective.version, plugin_source_digest(objective)],
                "corpora": data.corpora,
                **settings,
            },
            {**digests, **self._rows_digests(inputs)},
            libraries=_LIBRARIES,
        )

    def _rows_digests(self, inputs: Inputs) -> dict[str, str]:
        return {"the test rows": inputs["transform"].digest("test")}

    def _rows(self, inputs: Inputs, corpus: str) -> pa.Table | None:
        shards = PreparedData(inputs["transform"]).shards("test", corpus)
        return pa.concat_tables(read_shard(shard.path) for shard in shards) if shards else None

    def _score(self, predictor: Predictor, folder: Path, inputs: Inputs) -> None:
        results = []
        for corpus in PreparedData(inputs["transform"]).corpora:
            if (rows := self._rows(inputs, corpus)) is not None:
                with progress.track(f"{self.name.capitalize()}: {corpus}", len(rows)) as show:
                    try:
                        results += answer_cases(predictor, corpus, rows, show)
                    except OutOfScopeError as fault:
                        self._cannot_answer(corpus, fault)
        write_results(results, folder)
        self._report(predictor.objective, results, folder)

    def _report(self, objective: Objective, results: Sequence[Result], folder: Path) -> None:
        summary = summarise(objective, results)
        write_json(folder / METRICS, summary)
        if results:
            write_reports(objective, results, summary, folder)

    def _cannot_answer(self, corpus: str, fault: OutOfScopeError) -> None:
        raise fault


class RivalStep(EvaluateStep):
    """Scores the model to beat: a registered export if one is given, else the untuned base."""

    def __init__(self, job: Job, champion: Artifact | None) -> None:
        super().__init__(job)
        self._champion = champion

    @property
    def name(self) -> str:
        return f"evaluate {self.recipe.promote.alias if self._champion else 'base'}"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("transform",)

    def key(self, inputs: Inputs) -> Key:
        if self._champion:
            return super().key(inputs)
        assert self.job.base and self.recipe.model
        settings = objective_settings(self.job, inputs["transform"])
        settings["max_length"] = self.recipe.model.max_length
        return self._key(inputs, settings, {"the base model": self.job.base.digest})

    def build(self, folder: Path, inputs: Inputs) -> None:
        if self._champion:
            return super().build(folder, inputs)
        card_only = folder.with_name("card")
        write_card(card_only, self.job, inputs["transform"])
        return self._score(Predictor(card_only, untuned=self._base_folder()), folder, inputs)

    def trained_on(self) -> np.ndarray:
        champion = self._champion
        return read_trained_on(without_weights(champion) if champion else self._base_folder())

    def _base_folder(self) -> Path:
        assert self.job.base
        return self.job.base.folder()

    def _report(self, objective: Objective, results: Sequence[Result], folder: Path) -> None:
        # A champion's result has the key of a candidate's, so it must have the same files.
        if self._champion:
            return super()._report(objective, results, folder)
        return write_json(folder / METRICS, summarise(objective, results))

    def _export(self, inputs: Inputs) -> Artifact:
        assert self._champion
        return self._champion

    def _cannot_answer(self, corpus: str, fault: OutOfScopeError) -> None:
        # A corpus or a language that is new since the rival was made.
        logger.warning("The comparison leaves out %s: %s", corpus, fault)


def without_weights(export: Artifact) -> Path:
    """The model's folder with its card, for which an object store sends no weights."""
    return export.fetch(f"{MODEL}/{Path(TRAINED_ON).parent}").parent


def _code_of(export: Artifact) -> dict[str, Any]:
    """An export names its transforms, but the code that runs them is what is installed today."""
    model = without_weights(export)
    card = Card.read(model)
    return {"transforms": {c: card.pipe(c, model).fingerprint("fixed") for c in card.corpora}}
