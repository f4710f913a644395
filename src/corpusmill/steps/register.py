"""Register: the export becomes a version, and gets the alias if it has earned it. Never cached."""

from typing import NamedTuple

import numpy as np

from corpusmill.card import MODEL, Card, read_trained_on
from corpusmill.errors import InputError
from corpusmill.evaluation.gate import Contender, Verdict, judge
from corpusmill.evaluation.scores import read_results
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.job import Job
from corpusmill.store import Artifact
from corpusmill.tracking.registry import ModelRegistry, Version


class Registration(NamedTuple):
    version: int
    promoted: bool
    reason: str


def rival_step(job: Job) -> RivalStep | None:
    """The scoring of the model to beat. A first model built from `config` has none."""
    registry = ModelRegistry(job.recipe.name, job.store)
    holder = registry.holder(job.recipe.promote.alias)
    champion = _export_of(holder, registry, job) if holder else None
    return RivalStep(job, champion) if champion or job.base else None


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


def _export_of(holder: Version, registry: ModelRegistry, job: Job) -> Artifact:
    export = registry.export(holder)
    if (task := Card.read(export.folder / MODEL).task) != job.recipe.task:
        raise InputError(
            f"name: {job.recipe.name}@{job.recipe.promote.alias} is a model for {task}. "
            "Give this recipe another name; its training is cached."
        )
    return export


def _judge(job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version | None) -> Verdict:
    model = inputs["finetune"].folder / MODEL
    objective = Card.read(model).objective()
    metric = job.recipe.evaluate.metric or objective.reported_metrics()[0]
    candidate = Contender("it", read_results(inputs["evaluate"].folder), read_trained_on(model))
    champion = _export_of(holder, registry, job) if holder else None
    rival = None
    if champion or job.base:
        name, seen = "the untuned base", np.empty(0, np.uint64)
        if holder and champion:
            name, seen = f"version {holder.number}", read_trained_on(champion.folder / MODEL)
            theirs = Card.read(champion.folder / MODEL).objective()
            if theirs.reported_metrics() != objective.reported_metrics():
                return Verdict(False, f"Its labels are of another kind than those of {name}.")
        # Cached by the flow, unless the alias has moved since.
        unforced = job.model_copy(update={"force": ()})
        scores, _ = RivalStep(unforced, champion).run(inputs)
        rival = Contender(name, read_results(scores.folder), seen)
    return judge(objective, metric, job.recipe.promote, candidate, rival)
