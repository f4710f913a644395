"""The baseline step: scores a cheap model on the same test rows as the run's model."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import roles_only
from corpusmill.evaluation.baselines import LEARNT_BASELINES
from corpusmill.evaluation.comparison import Comparison
from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.results import Result
from corpusmill.objectives import Objective
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.preference.metrics import answered, extra_bytes
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.steps.after_scoring import AfterScoringStep, sample_rows
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import export_config, read_split, task_version
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.search_baseline import SearchBaselineStep
from corpusmill.store import Artifact, Key, write_json

COMPARISON = "comparison.json"
"""The fraction of resamples in which the model beats the baseline, by the deciding metric."""
_ANSWERS = "answers.json"
_VERSION = 1
_LIBRARIES = ("numpy", "regex", "scikit-learn", "scipy")
# These keep the fit to seconds, however large the corpus is.
_SAMPLE_ROWS, _SAMPLE_BYTES = 20_000, 4 << 20
# Rows are often sorted or filed by class, so a shard that is skipped may be a class that is missed.
_SAMPLE_SHARDS = 2000


def baseline_step(job: Job) -> AfterScoringStep | None:
    """None if the task has no baseline, or none but its trivial answer."""
    if issubclass(job.recipe.objective, Retrieval):
        return SearchBaselineStep(job)
    if job.recipe.objective.roles.are_for_preference:
        return LongerAnswerStep(job)
    return BaselineStep(job) if job.recipe.task in LEARNT_BASELINES else None


class BaselineStep(AfterScoringStep):
    """The baseline's answers are a sub-artifact that depends only on the data.

    The step then picks the rows that the model was scored on. Its artifact is empty if there are
    none, or if there is nothing to learn from.
    """

    kind = "baseline"

    def find_or_build(self, inputs: Inputs) -> Artifact | None:
        return super().find_or_build(inputs) if self.recipe.task in LEARNT_BASELINES else None

    def key(self, inputs: Inputs) -> Key:
        answers = self._answers_key(inputs["transform"])
        digests = {**answers.inputs, "the baseline": answers.digest}
        return self._key(_VERSION, inputs, digests, metric=self.recipe.evaluate.metric)

    def build(self, folder: Path, inputs: Inputs) -> None:
        if not (results := self._scored(inputs)):
            return
        data, objective = inputs["transform"], export_config(inputs["finetune"]).objective()
        fitted = self.cached(
            self._answers_key(data), lambda into: self._answer(into, objective, PreparedData(data))
        ).read_json(_ANSWERS)
        if not fitted["training_rows"]:
            return
        cases = [Case(fitted["predictions"][r.corpus][r.row], r.reference, {}) for r in results]
        name, rows = LEARNT_BASELINES[self.recipe.task].name, fitted["training_rows"]
        answers = self._write_other_answers(
            folder, objective, results, cases, name=name, training_rows=rows
        )
        _write_comparison(folder, self.recipe, objective, results, answers)

    def _answers_key(self, data: Artifact) -> Key:
        recipe = self.recipe
        settings = {
            "task": task_version(recipe),
            "inputs": PreparedData(data).inputs,
            "labels": infer_config(self.job, data)["labels"],
            "transforms": [
                [corpus, recipe.pipe(corpus).for_inference().fingerprint("fixed")]
                for corpus in recipe.data
            ],
        }
        digests = {"the training rows": data.digest("train"), "the test rows": data.digest("test")}
        return Key("baseline-answers", _VERSION, settings, digests, libraries=_LIBRARIES)

    def _answer(self, folder: Path, objective: Objective, data: PreparedData) -> None:
        """Write a prediction for each test row, by corpus."""
        tests = read_split(data, "test")
        tested = np.concatenate([rows["_input"].to_numpy() for rows in tests.values()])
        samples, references = [], []
        for rows in sample_rows(
            data.shards("train"),
            max_shards=_SAMPLE_SHARDS,
            max_bytes=_SAMPLE_BYTES,
            max_rows=_SAMPLE_ROWS,
        ):
            # Even with `remove_overlap: false`, the baseline must not have seen a test row.
            rows = rows.filter(~np.isin(rows["_input"].to_numpy(), tested))
            samples.append(rows.select(data.inputs))
            references += [reference for _, reference in objective.cases(rows)]
        predictions: dict[str, list[Any]] = {}
        if references:
            # The training rows went through the transforms, so the test rows must too.
            given = [
                self.recipe.pipe(corpus).infer(roles_only(rows)).select(data.inputs)
                for corpus, rows in tests.items()
            ]
            predict = LEARNT_BASELINES[self.recipe.task].predict
            answers = iter(predict(_joined(samples), references, _joined(given)))
            predictions = {c: [next(answers) for _ in range(len(t))] for c, t in tests.items()}
        write_json(
            folder / _ANSWERS, {"training_rows": len(references), "predictions": predictions}
        )


class LongerAnswerStep(AfterScoringStep):
    """The baseline for preferences. It learns nothing."""

    kind = "baseline"

    def key(self, inputs: Inputs) -> Key:
        return self._key(_VERSION, inputs, {}, metric=self.recipe.evaluate.metric)

    def build(self, folder: Path, inputs: Inputs) -> None:
        if results := self._scored(inputs):
            objective = export_config(inputs["finetune"]).objective()
            cases = [answered(result.case, extra_bytes(result.case)) for result in results]
            answers = self._write_other_answers(
                folder, objective, results, cases, name="the longer answer"
            )
            _write_comparison(folder, self.recipe, objective, results, answers)


def _write_comparison(
    folder: Path, recipe: Recipe, objective: Objective, results: list[Result], others: list[Result]
) -> None:
    metric = recipe.evaluate.metric or objective.deciding_metric([each.case for each in others])
    comparison = Comparison(objective, metric, results, others, load_metrics(recipe.evaluate))
    if comparison.is_possible:
        write_json(folder / COMPARISON, {"better": comparison.fraction_better()})


def _joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")
