"""Register: the export becomes a version, and gets the alias if it has earned it. Never cached."""

from typing import NamedTuple

from corpusmill.card import Card
from corpusmill.errors import InputError
from corpusmill.evaluation.gate import Verdict
from corpusmill.steps.base import Inputs
from corpusmill.steps.evaluate import RivalStep, without_weights
from corpusmill.steps.job import Job
from corpusmill.steps.judging import decide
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
    export = inputs["finetune"]
    with registry.turn():
        version = registry.find_or_add(export, mlflow_run_id)
        holder = registry.holder(alias)
        if holder:
            registry.mark_live(alias, holder)  # It may have got the alias on MLflow's own pages.
        if holder == version:
            if version.run_id == mlflow_run_id:  # An earlier attempt of this run promoted it.
                return Registration(version.number, True, version.verdict)
            reason = f"The model is unchanged: version {version.number} is already the {alias}."
            return Registration(version.number, False, reason)
        verdict = _rolled_back(job, registry, version) or _judge(job, inputs, registry, holder)
        registry.record_verdict(version, verdict.reason)
        if verdict.passed:
            registry.move_alias(alias, version)
            if holder:
                registry.mark_beaten(alias, holder)
        return Registration(version.number, verdict.passed, verdict.reason)


def _rolled_back(job: Job, registry: ModelRegistry, version: Version) -> Verdict | None:
    name, alias = job.recipe.name, job.recipe.promote.alias
    for withdrawn in registry.withdrawn(alias):
        # By its key too: on a GPU, the same data and settings need not give the same bytes.
        if version == withdrawn or version.key == withdrawn.key:
            return Verdict(
                False,
                f"The alias was taken from version {withdrawn.number} by hand, and the data and "
                "settings are the same. If you want it live, run `corpusmill promote "
                f"{name} {version.number} --alias {alias}`.",
            )
    return None


def _rival_step(job: Job, registry: ModelRegistry, holder: Version | None) -> RivalStep | None:
    if holder is None:
        return RivalStep(job, None) if job.base else None
    export = registry.export(holder)
    if (task := Card.read(without_weights(export)).task) != job.recipe.task:
        raise InputError(
            f"name: {job.recipe.name}@{job.recipe.promote.alias} is a model for {task}. "
            "Give this recipe another name; its training is cached."
        )
    return RivalStep(job, export)


def _judge(job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version | None) -> Verdict:
    # Cached by the flow, unless the alias has moved since.
    rival = _rival_step(job.model_copy(update={"force": ()}), registry, holder)
    return decide(job, inputs, rival, holder.number if holder else None)
