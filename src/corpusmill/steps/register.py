"""Register: the export becomes a version, and gets the alias if it has earned it. Never cached."""

from typing import NamedTuple

from corpusmill.evaluation.gate import Verdict
from corpusmill.inference.export_config import ExportConfig
from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs
from corpusmill.steps.champion_checks import (
    check_task,
    rows_by_file,
    shrinkage,
    unless_mlflow_is_down,
)
from corpusmill.steps.evaluate import RivalStep, without_weights
from corpusmill.steps.judging import decide
from corpusmill.tracking.alias import Alias, catch_up
from corpusmill.tracking.model_card import has_all_data, model_card
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import intact
from corpusmill.tracking.version import Version


class Registration(NamedTuple):
    version: int
    promoted: bool
    reason: str


def rival_step(job: Job) -> RivalStep | None:
    """The step that scores the model to beat. A first model built from `config` has none.

    It is also None if MLflow is down. `register` then scores the rival itself.
    """
    with unless_mlflow_is_down("the rival"):
        registry = ModelRegistry(job.recipe.name, job.store)
        return _rival_step(job, registry, registry.holder(job.recipe.promote.alias))
    return None


def register(job: Job, inputs: Inputs, mlflow_run_id: str) -> Registration:
    registry = ModelRegistry(job.recipe.name, job.store)
    export = inputs["finetune"]
    with registry.turn():
        version = registry.find(export) or _add(job, inputs, registry, mlflow_run_id)
        while True:
            alias = catch_up(registry, job.recipe.promote.alias)
            if (holder := alias.holder) and holder.digest == version.digest:
                if holder.run_id == mlflow_run_id and not alias.pinned:
                    # An earlier attempt of this run promoted it.
                    return Registration(holder.number, True, holder.verdict)
                reason = f"version {holder.number} is already the {alias.name}."
                return Registration(holder.number, False, f"The model is unchanged: {reason}")
            verdict = _verdict(job, inputs, registry, alias, version)
            if verdict.passed:
                version = intact(registry, registry.version(version.number), export)
            # No lock keeps anybody from a rollback in MLflow's pages meanwhile.
            if registry.holder(alias.name) == holder:
                break
        registry.record_verdict(version, verdict.reason)
        if verdict.passed:
            alias.move(version, by_hand=False)
        return Registration(version.number, verdict.passed, verdict.reason)


def _add(job: Job, inputs: Inputs, registry: ModelRegistry, run_id: str) -> Version:
    files = rows_by_file(job, inputs["transform"])
    rows = {corpus: sum(counts.values()) for corpus, counts in files.items()}
    card = model_card(job, inputs) if has_all_data(job, inputs) else None
    return registry.add(inputs["finetune"], run_id, job.recipe.task, rows, card)


def _verdict(
    job: Job, inputs: Inputs, registry: ModelRegistry, alias: Alias, version: Version
) -> Verdict:
    """The gate's, unless somebody has overruled it."""
    verdict = _judge(job, inputs, registry, alias.holder)
    option = "" if alias.name == "champion" else f" --alias {alias.name}"
    promote = f"corpusmill promote {job.recipe.name}"
    obstacles = []
    if alias.pinned:
        place = f" to version {alias.holder.number}" if alias.holder else ""
        obstacles.append(
            f"A rollback has pinned {alias.name}{place}; `{promote} --unpin{option}` ends the pin."
        )
    if withdrawn := alias.withdrawn_as(inputs["finetune"]):
        obstacles.append(
            f"The alias was taken from version {withdrawn} by hand, and the data and settings are "
            f"the same. If you want it live, run `{promote} {version.number}{option}`."
        )
    if not obstacles:
        return verdict
    gate = f"The gate would {'have' if verdict.passed else 'not have'} promoted it:"
    return Verdict(False, " ".join([*obstacles, gate, verdict.reason]))


def _rival_step(job: Job, registry: ModelRegistry, holder: Version | None) -> RivalStep | None:
    if holder is None:
        return RivalStep(job, None) if job.base else None
    export = registry.export(holder)
    check_task(job, ExportConfig.read(without_weights(export)).task)
    return RivalStep(job, export)


def _judge(job: Job, inputs: Inputs, registry: ModelRegistry, holder: Version | None) -> Verdict:
    # Cached by the flow, unless the alias has moved since.
    rival = _rival_step(job.model_copy(update={"force": ()}), registry, holder)
    # Checked before training too, but MLflow may have been down then.
    if holder and (problem := shrinkage(job, inputs["transform"], holder)):
        return Verdict(False, problem.replace("\n", " "))
    rows = registry.training_rows(holder) if holder else {}
    trained = [corpus for corpus, count in rows.items() if count]
    return decide(job, inputs, rival, holder.number if holder else None, trained)
