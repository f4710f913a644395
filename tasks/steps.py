"""The Prefect tasks of the main flow."""

import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from corpusmill.config.exporting import FormatName
from corpusmill.evaluation.page import Decision
from corpusmill.evaluation.scores import METRICS
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.report import DataReport
from corpusmill.steps import register as registering
from corpusmill.steps.champion_checks import check_before_training
from corpusmill.steps.convertible import check_convertible
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.steps.export import ExportStep
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.ingest import IngestStep
from corpusmill.steps.must_pass import MustPassStep
from corpusmill.steps.order import runs_step
from corpusmill.steps.reference import ReferenceStep
from corpusmill.steps.reports import evaluation_page, evaluation_reports
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.run_scores import run_scores
from corpusmill.steps.tokenizer import TokenizerStep
from corpusmill.steps.transform import TransformStep
from corpusmill.steps.vocab import VocabStep
from corpusmill.tasks.artifacts import attach
from corpusmill.tasks.execution import Ref, artifacts_of, execute, record, retried
from corpusmill.tasks.links import Owner, link_runs
from corpusmill.tasks.liveness import mark_alive
from corpusmill.tasks.webhook import notify_verdict
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.model_card import has_all_data
from corpusmill.tracking.publisher import LiveCurve, Publisher
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.utils.errors import InputError


class RivalRef(Ref):
    rival: str
    """Either "base", or the alias of the registered model that was scored."""


class Registered(Ref):
    version: int
    promoted: bool
    reason: str
    outcome: str
    metric: str
    headline: str
    advice: str


class Published(NamedTuple):
    mlflow_run_id: str
    scores: dict[str, Any]
    """As `run_scores` gives them."""


@retried(2, 10)
def resolve(recipe: Recipe, force: Sequence[str] = ()) -> Job:
    """Pin the recipe's globs and base model for this run."""
    mark_alive()  # Here too, because a user's own flow starts with this task.
    return resolve_job(recipe, force=force)


@retried(1, 5, 20, run_name="ingest {corpus}")
def ingest(job: Job, corpus: str) -> Ref:
    return execute(IngestStep(job, corpus))


@retried(2, 10, 30, run_name="{name}")
def corpus_pass(job: Job, name: str, finished: Sequence[Ref]) -> Ref:
    """Run the step `name`, such as "generate news". Each retry keeps the finished chunks."""
    (step,) = (each for each in pass_steps(job) if each.name == name)
    return execute(step, *finished)


def run_passes(job: Job, finished: Sequence[Ref], until: str | None = None) -> list[Ref]:
    """Run the corpus passes up to the kind `until` that are not among `finished` yet."""
    results: list[Ref] = []
    done = {ref["name"] for ref in finished}
    for step in pass_steps(job):
        if step.name not in done and runs_step(step.kind, until):
            results.append(corpus_pass(job, step.name, [*finished, *results]))
    return results


@retried(1, 10)
def transform(job: Job, corpora: Sequence[Ref]) -> Ref:
    """`corpora` are the results of `ingest`. Passes whose results are not among them run first."""
    return execute(TransformStep(job), *corpora, *run_passes(job, corpora))


@retried(1, 10)
def vocab(job: Job, data: Ref) -> Ref:
    return execute(VocabStep(job), data)


@retried(2, 15)
def tokenizer(job: Job, data: Ref, words: Ref) -> Ref:
    # This is the last task before the GPU pool, whose workers need no converter.
    check_convertible(job, artifacts_of([data])["transform"])
    return execute(TokenizerStep(job), data, words)


@retried(2, 10, 30)
def reference(job: Job, data: Ref, pieces: Ref) -> Ref:
    """Run DPO's reference model over the pairs. Each retry keeps the finished chunks."""
    check_before_training(job, artifacts_of([data])["transform"])
    return execute(ReferenceStep(job), data, pieces)


def run_reference(job: Job, data: Ref, pieces: Ref) -> list[Ref]:
    return [reference(job, data, pieces)] if job.recipe.needs_reference else []


@retried(2, 10, 30)
def finetune(job: Job, data: Ref, words: Ref, pieces: Ref, margins: Sequence[Ref] = ()) -> Ref:
    """Each retry goes on from the last checkpoint. Without `margins`, any reference runs first."""
    upstream = [data, words, pieces, *(margins or run_reference(job, data, pieces))]
    inputs, owner = artifacts_of(upstream), Owner.current()
    check_before_training(job, inputs["transform"])

    def open_run() -> Publisher:
        return Publisher(job, *owner, inputs, training=FinetuneStep(job).key(inputs).digest)

    return execute(FinetuneStep(job, LiveCurve(open_run)), *upstream)


@retried(2, 15)
def evaluate(job: Job, data: Ref, model: Ref) -> Ref:
    return execute(EvaluateStep(job), data, model)


@retried(2, 15, run_name="evaluate must-pass")
def evaluate_must_pass(job: Job, data: Ref, model: Ref) -> Ref:
    return execute(MustPassStep(job), data, model)


@retried(2, 15, run_name="evaluate rival")
def evaluate_rival(job: Job, data: Ref) -> RivalRef | None:
    """Score the version that holds the alias, else the untuned base, if there is one."""
    step = registering.rival_step(job)
    if step is None:
        return None
    ref = RivalRef(**execute(step, data), rival=step.rival)
    record(ref)
    return ref


@retried(2, 15, run_name="export {format_name}")
def export(job: Job, format_name: FormatName, data: Ref, model: Ref, scores: Ref) -> Ref:
    """Convert the model to one of `job.recipe.formats`, and score it on the CPU."""
    return execute(ExportStep(job, format_name), data, model, scores)


@retried(2, 15)
def register(
    job: Job, data: Ref, model: Ref, scores: Ref, formats: Sequence[Ref] = ()
) -> Registered:
    """`formats` are the results of `export`. Those that ship are attached to the version."""
    return register_with_card.fn(job, [data, model, scores, *formats])


@retried(2, 15, run_name="register")
@mlflow_failures()
def register_with_card(job: Job, finished: Sequence[Ref]) -> Registered:
    """`register`, given all the steps, so that a version has its model card from the start."""
    started, artifacts = time.monotonic(), artifacts_of(finished)
    owner = Owner.current()
    publisher = Publisher(job, *owner, artifacts)
    run_id = publisher.run_id
    if not ModelRegistry(job.recipe.name, job.store).find(artifacts["finetune"]):
        # Publish first, so that no kill leaves a version whose run has no scores.
        _publish_results(job, publisher, finished, with_card=has_all_data(job, artifacts))
    outcome = registering.register(job, artifacts, run_id)
    ref = Registered(
        step="register",
        name="register",
        state="computed",
        seconds=round(time.monotonic() - started, 2),
        path=None,
        version=outcome.version,
        promoted=outcome.promoted,
        reason=outcome.reason,
        outcome=outcome.outcome,
        metric=outcome.metric,
        headline=outcome.headline,
        advice=outcome.advice,
    )
    record(ref)
    publisher.tag(outcome._asdict())  # At once, so that a run killed from here on shows it.
    notify_verdict(job.recipe, outcome, owner.id, run_id)
    return ref


@retried(2, 15)
def publish(job: Job, finished: Sequence[Ref], status: str = "FINISHED", cause: str = "") -> str:
    """Copy the steps' reports to Prefect and MLflow, end the MLflow run, and return its id."""
    return publish_with_scores.fn(job, finished, status, cause).mlflow_run_id


@retried(2, 15, run_name="publish")
@mlflow_failures()
def publish_with_scores(
    job: Job, finished: Sequence[Ref], status: str = "FINISHED", cause: str = ""
) -> Published:
    """`publish`, which also returns the scores that it has gathered."""
    artifacts = artifacts_of(finished)
    if data := artifacts.get("transform"):
        report = DataReport(job, data, artifacts.get("vocab"), artifacts.get("tokenizer"))
        attach(job.recipe.name, "data", report.markdown(), "What happened to the data")
    publisher = Publisher(job, *Owner.current(), artifacts, failed=status != "FINISHED")
    link_runs(job, publisher)
    scores = {}
    # What failed the run, such as a custom metric, may fail here again.
    with suppress(InputError) if status != "FINISHED" else nullcontext():
        scores = _publish_results(job, publisher, finished, with_card=True)
    tags: dict[str, Any] = {f"state.{ref['name']}": ref["state"] for ref in finished}
    if status == "FINISHED" and finished:
        tags["headline"] = f"ended after the {finished[-1]['step']} step"
    for ref in finished:
        tags |= {k: v for k, v in ref.items() if k in registering.Registration._fields}
    publisher.tag(tags)
    publisher.compare_with_earlier_runs(_last_if_cached(finished) if status == "FINISHED" else None)
    publisher.set_status(status, cause)
    return Published(publisher.run_id, scores)


def _last_if_cached(finished: Sequence[Ref]) -> str | None:
    """The name of the last step, if none was computed. The rival's scores do not count."""
    own = [ref for ref in finished if ref["path"] and "rival" not in ref]
    return own[-1]["name"] if own and all(ref["state"] == "cached" for ref in own) else None


def _publish_results(
    job: Job, publisher: Publisher, finished: Sequence[Ref], *, with_card: bool
) -> dict[str, Any]:
    artifacts = artifacts_of(finished)
    refs: list[dict[str, Any]] = [dict(ref) for ref in finished]
    rivals = (
        {"name": ref["rival"], **artifacts[ref["name"]].read_json(METRICS)}
        for ref in refs
        if "rival" in ref
    )
    scores = run_scores(job, artifacts, next(rivals, None))
    reports = evaluation_reports(job, artifacts)
    publisher.publish(artifacts, scores=scores, reports=reports, with_card=with_card)
    verdict = next((ref for ref in refs if "outcome" in ref), None)
    decision = Decision(*(verdict[field] for field in Decision._fields)) if verdict else None
    if page := evaluation_page(job, artifacts, scores, decision):
        publisher.log_evaluation_page(page)
    return scores
