"""The reports step: what a person reads about the scores of the run's model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corpusmill.data.prepared import COLLECTION, TEST_LINES, PreparedData
from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.findings import FINDINGS
from corpusmill.evaluation.locations import read_locations, source_names
from corpusmill.evaluation.page import Decision, Rival, TwinInput, TwinPair, as_page
from corpusmill.evaluation.reports import write_predictions, write_reports
from corpusmill.evaluation.results import read_results, scored
from corpusmill.evaluation.scores import METRICS
from corpusmill.recipe.job import Job
from corpusmill.report.stats import DataStats
from corpusmill.steps.after_scoring import AfterScoringStep
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import COLLECTION_LABEL, collections_of, export_config
from corpusmill.steps.run_scores import run_scores
from corpusmill.store import Artifact, Key
from corpusmill.utils.digests import digest_json

_VERSION = 2


def evaluation_reports(job: Job, inputs: Inputs) -> Artifact | None:
    """The artifact whose `reports/` goes to MLflow; None if the run has no predictions."""
    return ReportsStep(job).find_or_build(inputs)


def evaluation_page(
    job: Job,
    inputs: Inputs,
    scores: Mapping[str, Any] | None = None,
    decision: Decision | None = None,
) -> str | None:
    """The page as HTML; None if no row was scored. It is not cached, as it has the verdict.

    `scores` are those of `run_scores`. By default they are gathered here, without a rival.
    """
    reports = evaluation_reports(job, inputs)
    if reports is None or FINDINGS not in reports.files:
        return None
    scores = scores or run_scores(job, inputs)
    custom = load_metrics(job.recipe.evaluate)
    return as_page(
        job.recipe.name,
        scores,
        reports.read_json(FINDINGS),
        metric=job.recipe.evaluate.metric,
        lower_is_better=[name for name, metric in custom.items() if metric.lower_is_better],
        floor=scores["floor"],
        rival=scores["rival"] and Rival(scores["rival"]["name"], scores["rival"]),
        decision=decision,
        twin_pairs=_twin_pairs(job, inputs["transform"]),
    )


def _twin_pairs(job: Job, data: Artifact) -> list[TwinPair]:
    stats = DataStats(job, data, None, None)

    def located(row: Mapping[str, Any]) -> TwinInput:
        return TwinInput(row["texts"], *stats.file_and_place(row["corpus"], row))

    pairs = stats.twins["examples"] if stats.twins else []
    return [TwinPair(located(pair["test"]), located(pair["train"])) for pair in pairs]


class ReportsStep(AfterScoringStep):
    """Apart from the evaluate step, so that no model runs again when a row or a file moves."""

    kind = "reports"

    def key(self, inputs: Inputs) -> Key:
        digests = {
            "the lines of the test rows": inputs["transform"].digest(TEST_LINES),
            "the names of the files": digest_json(source_names(self.job)),
        }
        if inputs["transform"].under(COLLECTION):
            digests[COLLECTION_LABEL] = inputs["transform"].digest(COLLECTION)
        return self._key(_VERSION, inputs, digests)

    def build(self, folder: Path, inputs: Inputs) -> None:
        results = read_results(inputs["evaluate"].folder)
        if not results:
            return
        locations = read_locations(self.job, inputs["transform"])
        write_predictions(results, locations, folder)
        if kept := scored(results, overlap_allowed=not self.recipe.checks.remove_overlap):
            objective = export_config(inputs["finetune"]).objective()
            summary = inputs["evaluate"].read_json(METRICS)
            collections = collections_of(PreparedData(inputs["transform"]))
            write_reports(objective, kept, summary, locations, folder, collections)
