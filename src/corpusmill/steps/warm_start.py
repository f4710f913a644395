"""Decides where training starts: from the champion, from the base, or not at all."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import input_hashes
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.layout import read_trained_on
from corpusmill.models.lineage import Lineage
from corpusmill.objectives import Objective
from corpusmill.recipe.job import Job
from corpusmill.steps import warm_settings
from corpusmill.steps.base import Inputs
from corpusmill.steps.champion_pinning import warm_start_alias
from corpusmill.steps.warm_tokenizer import tokenizer_obstacle
from corpusmill.training.row_identity import KnownRows, are_among, label_scheme

# A warm start cannot unlearn a row. This bounds how much of a model can rest on deleted ones.
_MAX_DELETED_FRACTION = 0.25


class Start(NamedTuple):
    kind: Literal["cold", "warm", "keep"]
    """`keep`: the champion has nothing to learn, so its weights are exported again."""
    explanation: str
    """Empty if the recipe asks for no warm start."""


def cold(reason: str) -> Start:
    return Start("cold", f"cold start, because {reason}")


def start_by_settings(job: Job) -> Start:
    """What is known without the data. `start_by_data` may overrule a warm start."""
    if not (alias := warm_start_alias(job.recipe)):
        return Start("cold", "")
    if "finetune" in job.force:
        return cold("finetune is forced")
    if not job.champion:
        return cold(f"no version of {job.recipe.name} with the alias {alias} is available")
    version = job.champion.version
    assert job.recipe.model
    if job.recipe.model.quantize:
        return cold(f"rounding version {version} to 4 bits would erase what its adapters learnt")
    lineage = Lineage.read(job.champion.config_folder())
    if lineage is None:
        return cold(f"version {version} was not trained, or comes from an earlier release")
    if changes := list(warm_settings.changes_that_need_a_cold_start(job, lineage)):
        return cold(f"since version {version}, {' and '.join(changes)}")
    return Start("warm", f"warm start from version {version}, if there are new rows")


def start_by_data(job: Job, inputs: Inputs, task_config: Mapping[str, Any]) -> Start:
    """The final decision. It reads every training row."""
    if (start := start_by_settings(job)).kind == "cold":
        return start
    assert job.champion
    name, model = f"version {job.champion.version}", job.champion.config_folder()
    data, config = PreparedData(inputs["transform"]), ExportConfig.read(model)
    lineage = Lineage.read(model)
    assert lineage
    if _label_kind(config.task_config) != _label_kind(task_config):
        return cold(f"{name} has another kind of label")
    if config.inputs != data.inputs:
        return cold(f"{name} reads other columns ({', '.join(config.inputs)})")

    known, objective = KnownRows(model), job.recipe.objective(task_config)
    are_new = {shard: known.are_new(shard.path, objective) for shard in data.shards("train")}
    new = sum(int(mask.sum()) for mask in are_new.values())
    deleted, learnt = _deleted_inputs(job, data)
    if deleted > _MAX_DELETED_FRACTION * learnt:
        return cold(f"{deleted:,} of the {learnt:,} inputs that {name} trained on are gone")
    remark = ""
    if deleted:
        remark = f"; only a cold start unlearns the deleted rows ({deleted:,})"
    changed = warm_settings.optimisation_changes(job, lineage)
    has_same_classes = _classes(config.objective()) == _classes(objective)
    if not new and has_same_classes:
        if changed:
            return cold(f"no row is new, and since {name}, {' and '.join(changed)} changed")
        return Start("keep", f"no row is new, so the weights of {name} are kept{remark}")
    if not has_same_classes and not label_scheme(objective):
        return cold(f"the classes changed since {name}, and the head of this task cannot follow")
    if obstacle := tokenizer_obstacle(job, inputs["tokenizer"], are_new):
        return cold(f"{name} {obstacle}")
    if changed:
        remark += f"; the change to {' and '.join(changed)} applies from this run on"
    rows = sum(map(len, are_new.values()))
    return Start("warm", f"warm start from {name}, with {new:,} of {rows:,} rows new{remark}")


def _label_kind(task_config: Mapping[str, Any]) -> tuple[Any, Any]:
    return task_config.get("labels", {}).get("kind"), task_config.get("prefixed")


def _classes(objective: Objective) -> list[str]:
    """For a tagger these are its tags, where `classes()` has only the entity types."""
    return objective.task_config["classes"] if label_scheme(objective) else objective.classes()


def _deleted_inputs(job: Job, data: PreparedData) -> tuple[int, int]:
    """Of the inputs trained on since the last cold start, how many are gone, and their number."""
    assert job.champion
    learnt = read_trained_on(job.champion.config_folder())
    for pinned in (job.base, job.teacher):
        if pinned:
            learnt = learnt[~are_among(learnt, read_trained_on(pinned.config_folder()))]
    present = np.concatenate([input_hashes(shard.path)[0] for shard in data.shards("train")])
    present.sort()
    return int(np.count_nonzero(~are_among(learnt, present))), len(learnt)
