"""What a run would do, and why, without doing it."""

from typing import Literal, NamedTuple

from corpusmill.recipe.job import Job
from corpusmill.steps.base import Step
from corpusmill.steps.champion_checks import check_name
from corpusmill.steps.convertible import known_obstacle
from corpusmill.steps.export import ExportStep
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import cached_steps
from corpusmill.steps.warm_start import start_by_settings
from corpusmill.store import Artifact, Key
from corpusmill.store.artifact import DamagedArtifactError, MissingArtifactError


class Planned(NamedTuple):
    step: str
    name: str
    state: Literal["cached", "compute", "waits"]
    reason: str


def plan(job: Job) -> list[Planned]:
    if job.recipe.model:
        check_name(job)
    found: dict[str, Artifact] = {}
    planned = []
    for step in cached_steps(job):
        if pending := [name for name in step.needs if name not in found]:
            # Its key is not known yet: if the earlier steps give the same output, it stays cached.
            reason = f"for {', '.join(pending)}"
            if isinstance(step, FinetuneStep):
                reason = _joined(reason, start_by_settings(job).explanation)
            elif isinstance(step, ExportStep):
                reason = _joined(reason, known_obstacle(job, step.format))
            planned.append(Planned(step.kind, step.name, "waits", reason))
            continue
        key = step.key(found)
        try:
            found[step.name] = job.store.backend.open(key.name)
        except DamagedArtifactError as damage:
            reason = _why(step, key, damage)
            if isinstance(step, FinetuneStep):
                reason = _joined(reason, step.start(found).explanation)
            elif isinstance(step, ExportStep):
                reason = _joined(reason, step.reuse(found), known_obstacle(job, step.format))
            planned.append(Planned(step.kind, step.name, "compute", reason))
        else:
            planned.append(Planned(step.kind, step.name, "cached", ""))
    if job.recipe.model:
        reason = f"never cached: compares with {job.recipe.name}@{job.recipe.promote.alias}"
        planned.append(Planned("register", "register", "compute", reason))
    return planned


def _joined(*reasons: str) -> str:
    return "; ".join(filter(None, reasons))


def _why(step: Step, key: Key, damage: DamagedArtifactError) -> str:
    store = step.job.store
    if not isinstance(damage, MissingArtifactError):
        return f"in its stored result, {damage}"
    if store.has_checkpoint(key):
        return "it was interrupted, and goes on from a checkpoint"
    earlier = store.read_note("last key", step.recipe.name, step.name)
    if earlier is None:
        return "it has not run yet"
    return "; ".join(key.changes_since(earlier)) or "its stored result is missing"
