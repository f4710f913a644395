"""The tasks that only a sweep has."""

from collections.abc import Sequence
from typing import Any

from corpusmill.evaluation.custom_metrics import load_metrics
from corpusmill.evaluation.ranking import RankedModel, rank
from corpusmill.evaluation.reports import as_table
from corpusmill.evaluation.results import read_results, scored
from corpusmill.evaluation.score_table import score_cell
from corpusmill.recipe.job import Job
from corpusmill.steps.evaluate import export_config
from corpusmill.steps.validate import ValidateStep
from corpusmill.tasks.execution import Ref, artifacts_of, execute, retried
from corpusmill.tasks.links import Owner, link_runs
from corpusmill.tasks.summary import sweep_headline
from corpusmill.tracking import run_page
from corpusmill.tracking.connection import connect, mlflow_failures
from corpusmill.tracking.publisher import Publisher


@retried(2, 15, run_name="open sweep")
@mlflow_failures()
def open_sweep(job: Job) -> Publisher:
    """Open the parent MLflow run of the variants' runs."""
    parent = Publisher(job, *Owner.current())
    parent.tag({run_page.SWEEP: parent.run_id})
    link_runs(job, parent)
    parent.set_status("RUNNING")
    return parent


@retried(2, 15)
def validate(job: Job, finished: Sequence[Ref]) -> Ref:
    return execute(ValidateStep(job), *finished)


@retried(2, run_name="rank")
def rank_variants(job: Job, variants: Sequence[Sequence[Ref]]) -> tuple[str, list[RankedModel]]:
    """Return the metric and the ranking by it. Each variant is given as its finished steps."""
    models = []
    for steps in variants:
        artifacts = artifacts_of(ref for ref in steps if ref["step"] in ("finetune", "validate"))
        models.append(read_results(artifacts["validate"].folder))
    objective = export_config(artifacts["finetune"]).objective()
    cases = [result.case for result in scored(models[0])]
    metric = job.recipe.evaluate.metric or objective.deciding_metric(cases)
    return metric, rank(objective, metric, models, load_metrics(job.recipe.evaluate))


@retried(2, 15, run_name="publish sweep")
@mlflow_failures()
def publish_sweep(parent: Publisher, outcome: dict[str, Any]) -> None:
    metric, variants = f"valid.{outcome['metric']}", outcome["variants"]
    rows = []
    for variant in variants:
        low, high = variant["interval"] or (None, None)
        row = {"rank": variant["rank"], **variant["values"], metric: variant["score"]}
        row |= {"95% from": low, "95% to": high}
        if variant["error"]:
            row["error"] = variant["error"]
        rows.append(row)
        if variant["rank"]:
            connect().log_metric(variant["mlflow_run_id"], metric, variant["score"])
    parent.log_table(as_table(rows), "sweep.json")
    parent.log_curve([(0, {metric: variants[0]["score"]})])
    parent.tag({"command": outcome["command"], "headline": sweep_headline(outcome)})
    best = f"{score_cell(variants[0]['score'])} valid {outcome['metric']}"
    connect().update_run(parent.run_id, name=f"sweep of {len(variants)}: {best}")
    parent.set_status("FINISHED")
