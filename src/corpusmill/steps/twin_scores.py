"""The twin-scores step: the model's scores without the test rows that have a near twin in train."""

from pathlib import Path
from typing import Any

from corpusmill.data.prepared import TWINS, PreparedData
from corpusmill.data.units import MIN_UNITS
from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.results import count_units
from corpusmill.evaluation.scores import METRICS, overall_scores
from corpusmill.recipe.job import Job
from corpusmill.steps.after_scoring import AfterScoringStep
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import export_config
from corpusmill.store import Key, write_json

_VERSION = 1


def twin_scores(job: Job, inputs: Inputs) -> dict[str, Any] | None:
    """`near_twins` of `run --json`. None if the run has scored no row."""
    artifact = TwinScoresStep(job).find_or_build(inputs)
    return dict(artifact.read_json(METRICS)) if artifact else None


class TwinScoresStep(AfterScoringStep):
    """Apart from the evaluate step, so that no model runs again when the training rows change."""

    kind = "twin-scores"

    def key(self, inputs: Inputs) -> Key:
        digests = {"the near twins": inputs["transform"].digest(TWINS)}
        return self._key(_VERSION, inputs, digests, metric=self.recipe.evaluate.metric)

    def build(self, folder: Path, inputs: Inputs) -> None:
        results, twins = self._scored(inputs), PreparedData(inputs["transform"]).twins
        if not results or twins is None:
            return
        objective = export_config(inputs["finetune"]).objective()
        tested = {result.input_hash for result in results}
        with_twin = tested.intersection(twins["in_train"])
        others = [result for result in results if result.input_hash not in with_twin]
        scores: dict[str, Any] = {"metrics": {}, "intervals": {}}
        if not with_twin:
            summary = inputs["evaluate"].read_json(METRICS)
            scores = {kind: summary[kind] for kind in scores}
        elif count_units(others) >= MIN_UNITS:
            scores = overall_scores(objective, others, load_metrics(self.recipe.evaluate))
        cases = [result.case for result in results]
        counts = {"test_inputs": len(tested), "in_train": len(with_twin), "rows_left": len(others)}
        metric = self.recipe.evaluate.metric or objective.deciding_metric(cases)
        write_json(folder / METRICS, {**counts, "metric": metric, **scores})
