"""The reports step: what a person reads about the scores of the run's model."""

from pathlib import Path

from corpusmill.data.prepared import TEST_LINES
from corpusmill.evaluation.findings import FINDINGS
from corpusmill.evaluation.locations import read_locations, source_names
from corpusmill.evaluation.page import Decision, Rival, as_page
from corpusmill.evaluation.reports import write_predictions, write_reports
from corpusmill.evaluation.results import RESULTS, read_results, scored
from corpusmill.evaluation.scores import METRICS
from corpusmill.models.layout import MODEL
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.evaluate import METRIC_LIBRARIES, export_config
from corpusmill.steps.floor import score_floor
from corpusmill.store import Artifact, Key
from corpusmill.utils.digests import digest_json
from corpusmill.utils.plugins import plugin_source_digest

_VERSION = 2


def evaluation_reports(job: Job, inputs: Inputs) -> Artifact | None:
    """The artifact whose `reports/` goes to MLflow; None if the run has no predictions."""
    if not inputs.keys() >= set(ReportsStep.needs):
        return None
    reports, _ = ReportsStep(job).run({name: inputs[name] for name in ReportsStep.needs})
    return reports if reports.files else None


def evaluation_page(
    job: Job, inputs: Inputs, *, rival: Rival | None = None, decision: Decision | None = None
) -> str | None:
    """The page as HTML; None if no row was scored. It is not cached, as it has the verdict."""
    reports = evaluation_reports(job, inputs)
    if reports is None or FINDINGS not in reports.files:
        return None
    floor = score_floor(job, inputs)
    return as_page(
        job.recipe.name,
        inputs["evaluate"].read_json(METRICS),
        reports.read_json(FINDINGS),
        metric=job.recipe.evaluate.metric,
        floor=floor.read_json(METRICS) if floor else None,
        rival=rival,
        decision=decision,
    )


class ReportsStep(Step):
    """Apart from the evaluate step, so that no model runs again when a row or a file moves.

    Like the floor, it has no Prefect task.
    """

    kind = "reports"
    needs = ("transform", "finetune", "evaluate")

    def key(self, inputs: Inputs) -> Key:
        objective = self.recipe.objective
        settings = {
            "task": [self.recipe.task, objective.version, plugin_source_digest(objective)],
            "checks": {"remove_overlap": self.recipe.checks.remove_overlap},
        }
        digests = {
            "the model": inputs["finetune"].digest(MODEL),
            "its answers": inputs["evaluate"].digest(RESULTS, METRICS),
            "the lines of the test rows": inputs["transform"].digest(TEST_LINES),
            "the names of the files": digest_json(source_names(self.job)),
        }
        return Key(self.kind, _VERSION, settings, digests, libraries=METRIC_LIBRARIES)

    def build(self, folder: Path, inputs: Inputs) -> None:
        results = read_results(inputs["evaluate"].folder)
        if not results:
            return
        locations = read_locations(self.job, inputs["transform"])
        write_predictions(results, locations, folder)
        if kept := scored(results, overlap_allowed=not self.recipe.checks.remove_overlap):
            objective = export_config(inputs["finetune"]).objective()
            write_reports(objective, kept, inputs["evaluate"].read_json(METRICS), locations, folder)
