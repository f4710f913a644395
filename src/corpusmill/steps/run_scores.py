"""All the scores of a run: the model's, and those that it is shown beside."""

from collections.abc import Mapping
from typing import Any

from corpusmill.evaluation.scores import METRICS
from corpusmill.recipe.gate_rules import TASKS_WITH_BASELINE
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs
from corpusmill.steps.baseline import COMPARISON, BaselineStep, LongerAnswerStep, baseline_step
from corpusmill.steps.export import export_records
from corpusmill.steps.floor import FloorStep
from corpusmill.steps.must_pass import must_pass_outcome
from corpusmill.steps.search_baseline import search_scores
from corpusmill.steps.twin_scores import twin_scores

_NO_SCORES: dict[str, Any] = {
    **{key: {} for key in ("metrics", "metrics_by_corpus", "intervals", "intervals_by_corpus")},
    **{"signatures": {}, "test_rows": {}, "untested_classes": [], "unpredicted_classes": []},
}


def run_scores(job: Job, inputs: Inputs, rival: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """That part of `run --json`. `rival` has its `name`, and the content of its metrics.json."""
    artifact = FloorStep(job).find_or_build(inputs)
    floor = artifact.read_json(METRICS) if artifact else None
    abstain = job.recipe.evaluate.abstain
    is_trivial = job.recipe.task in TASKS_WITH_BASELINE and not baseline_step(job)
    return {
        **(inputs["evaluate"].read_json(METRICS) if "evaluate" in inputs else _NO_SCORES),
        "rival": rival,
        "floor": floor,
        "baseline": floor if is_trivial else _baseline(job, inputs),
        "fusion": None,
        "deploy": None,
        **search_scores(job, inputs, rival),
        "near_twins": twin_scores(job, inputs),
        "must_pass": must_pass_outcome(job, inputs),
        "exports": export_records(job, inputs),
        "target_precision": abstain.precision if abstain else None,
    }


def _baseline(job: Job, inputs: Inputs) -> dict[str, Any] | None:
    """`beaten` is None if there are too few test rows to tell."""
    step = LongerAnswerStep if job.recipe.objective.roles.are_for_preference else BaselineStep
    if (baseline := step(job).find_or_build(inputs)) is None:
        return None
    beaten = None
    if COMPARISON in baseline.files:
        beaten = baseline.read_json(COMPARISON)["better"] >= job.recipe.promote.confidence
    return {**baseline.read_json(METRICS), "beaten": beaten}
