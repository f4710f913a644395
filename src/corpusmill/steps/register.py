"""Register: the export becomes a version, and gets the alias if it has earned it. Never cached."""

from typing import NamedTuple

from corpusmill.card import MODEL, Card, read_trained_on
from corpusmill.errors import InputError
from corpusmill.evaluation.gate import Contender, Verdict, judge
from corpusmill.evaluation.scores import METRICS, read_results
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.job import Job
from corpusmill.tracking.registry import ModelRegistry, Version


class Registration(NamedTuple):
    version: int
    promoted: bool
    reason: str


def rival_step(job: Job) -> RivalStep | None:
    """The scoring of the model to beat. A first model built from `config` has none."""
    registry = ModelRegistry(job.recipe.name, job.store)
    return _rival_step(job, registry, registry.holder(job.recipe.promote.alias))


def register(job: Job, inputs: Inputs, mlflow_run_id: str) -> Registration:
    alias = job.recipe.promote.alias
    registry = ModelRegistry(job.recipe.name, job.store)
    # From reading the alias to moving it, so that two runs at once leave the better model.
    with job.store.lock(f"register-{job.recipe.name}"):
        version = registry.find_or_add(inputs["finetune"], mlflow_run_id)
        holder = registry.holder(alias)
        if holder == version:
            reason = f"The model is unchanged: version {version.number} is already the {alias}."
            return Registration(version.number, False, reason)
        verdict = _judge(job, inputs, registry, holder)
        registry.record_verdict(version, verdict.reason)
        if verdict.passed:
            registry.move_alias(alias, version)
        return Registration(version.number, verdict.passed, verdict.reason)


def _rival_step(job: Job, registry: ModelRegistry, holder: Version | None) -> RivalStep | None:
    if holder is None:
        return RivalStep(job, None) if job.base else None
    export = registry.export(holder)
    if (task := Card.read(export.folder / MODEL).task) != job.recipe.task:
        raise InputError(
            f"name: {job.recipe.name}@{job.recipe.promote.alias} is a model for {task}. "
            "Give this recipe another name; its training is cached."
        )
    return RivalStep(job, export)


def _judge(job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version | None) -> Verdict:
    model = inputs["finetune"].folder / MODEL
    objective = Card.read(model).objective()
    candidate = Contender("it", read_results(inputs["evaluate"].folder), read_trained_on(model))
    rival = None
    # Cached by the flow, unless the alias has moved since.
    if step := _rival_step(job.model_copy(update={"force": ()}), registry, holder):
        name = f"version {holder.number}" if holder else "the untuned base"
        scores, _ = step.run(inputs)
        rival = Contender(name, read_results(scores.folder), read_trained_on(step.model_folder()))
        measured = tuple(scores.read_json(METRICS)["metrics"])
        if holder and candidate.results and measured != objective.reported_metrics():
            return Verdict(
                False,
                f"It cannot be compared with {name}, which has other corpora or another kind of "
                "label. Move the alias in MLflow if you want it live.",
            )
        if not rival.results:
            rival = None  # A base that lacks the languages has nothing to defend.
    metric = job.recipe.evaluate.metric or objective.reported_metrics()[0]
    return judge(objective, metric, job.recipe.promote, candidate, rival)
