"""Checks of a run against the champion, the registered version that holds the recipe's alias.

They run before training, so that no time is spent on a model that could not be promoted.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import own_code
from corpusmill.recipe.job import Job
from corpusmill.steps.evaluate import export_config, without_weights
from corpusmill.steps.gate_checks import check_evidence
from corpusmill.store import Artifact
from corpusmill.tracking.connection import mlflow_address
from corpusmill.tracking.experiments import (
    check_experiment,
    deleted_experiment,
    experiment_id,
    needs_location_check,
)
from corpusmill.tracking.peek import peek
from corpusmill.tracking.reachability import check_reachable
from corpusmill.tracking.refusals import refusal
from corpusmill.tracking.version import Version, foreign_version_error
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)


def check_name(job: Job) -> None:
    """Refuse a name whose experiment cannot be used, or whose champion is for another task.

    `plan` calls this too, so it writes nothing, and imports MLflow only if `peek` cannot tell.
    """
    name, alias = job.recipe.name, job.recipe.promote.alias
    with unless_mlflow_is_down("the name"):
        seen = None if needs_location_check() else peek(name, alias)
        if seen and seen.deleted_experiment:
            raise deleted_experiment(name, seen.deleted_experiment)
        if seen and (seen.holder is None or _check_tags(job, seen.holder)):
            return
        from corpusmill.tracking.registry import ModelRegistry

        check_reachable()
        check_experiment(name)
        registry = ModelRegistry(name, job.store)
        if (holder := registry.holder(alias)) and not _check_tags(job, holder):
            check_task(job, export_config(registry.export(holder)).task)


def check_before_training(job: Job, data: Artifact) -> None:
    """Stop a run that could never be compared with the champion, or has lost much of its data."""
    from corpusmill.tracking.alias import sync_alias
    from corpusmill.tracking.registry import ModelRegistry

    check_evidence(data)
    with unless_mlflow_is_down("the champion"):
        check_reachable()
        experiment_id(job.recipe.name)  # Only now does a server say where the files will be.
        check_experiment(job.recipe.name)
        registry = ModelRegistry(job.recipe.name, job.store)
        with registry.lock():
            holder = sync_alias(registry, job.recipe.promote.alias).holder
        if holder is None:
            return
        model = without_weights(registry.export(holder))
        config = ExportConfig.read(model)
        check_task(job, config.task)
        try:
            for corpus in config.corpora:
                config.pipe(corpus, model)
            with own_code.consent_of(job.recipe.model):
                own_code.may_run_code(model)
        except InputError as error:
            raise InputError(f"{_reference(job)} cannot be scored as the rival: {error}") from None
        if problem := shrinkage(job, data, holder):
            raise InputError(problem)


def check_task(job: Job, task: str) -> None:
    if task != job.recipe.task:
        raise InputError(
            f"name: {_reference(job)} is a model for {task}, and this recipe's task is "
            f"{job.recipe.task}. Give this recipe another name."
        )


def rows_by_file(job: Job, data: Artifact) -> dict[str, dict[str, int]]:
    """For each corpus, the rows read from each of its train files."""
    report, rows = data.read_json("report.json")["corpora"], {}
    for corpus, splits in job.parts.items():
        files = zip(splits.get("train", ()), report[corpus]["files"].get("train", ()), strict=True)
        rows[corpus] = {source.name: counts["rows"] for source, counts in files}
    return rows


def shrinkage(job: Job, data: Artifact, holder: Version) -> str | None:
    """A message about the corpora that have lost more than `checks.max_shrink`, if any have."""
    from corpusmill.tracking.card_text import train_files
    from corpusmill.tracking.registry import ModelRegistry

    limit = job.recipe.checks.max_shrink
    if limit is None or not job.recipe.train:
        return None
    registry = ModelRegistry(job.recipe.name, job.store)
    before, problems = registry.training_rows(holder), []
    for corpus, files in rows_by_file(job, data).items():
        then, now = before.get(corpus, 0), sum(files.values())
        if then and (then - now) / then > limit:
            where = _most_shrunk(files, train_files(registry.card(holder)).get(corpus, {}))
            problems.append(
                f"{where or f'data.{corpus}.train'}: The corpus {corpus} has {now:,} rows in its "
                f"train files, and had {then:,} for version {holder.number}, the "
                f"{job.recipe.promote.alias}. That is a loss of {(then - now) / then:.1%}, and "
                f"checks.max_shrink is {limit:g}."
            )
    hint = (
        "Restore the missing rows. If they were removed on purpose, raise checks.max_shrink or "
        "set it to null."
    )
    return "\n".join([*problems, hint]) if problems else None


def _most_shrunk(now: dict[str, int], then: dict[str, int]) -> str | None:
    if not now:
        return None
    if not now.keys() & then.keys():
        return next(iter(now)) + (f" and {len(now) - 1} more" if len(now) > 1 else "")
    file = max(then, key=lambda name: then[name] - now.get(name, 0))
    return file if file in now else f"{file} (no longer read)"


def _check_tags(job: Job, holder: Version) -> bool:
    """Check the version by its MLflow tags. Returns False if they do not name its task."""
    if holder.digest is None:
        raise foreign_version_error(job.recipe.name, holder.number)
    if holder.task:
        check_task(job, holder.task)
    return holder.task is not None


def _reference(job: Job) -> str:
    return f"{job.recipe.name}@{job.recipe.promote.alias}"


@contextmanager
def unless_mlflow_is_down(subject: str) -> Iterator[None]:
    """Turn an outage into a warning: training needs no MLflow, and `register` checks again."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if refused := refusal(error, mlflow_address()):
            raise refused from None
        logger.warning(
            "Could not check %s in MLflow at %s (%s). The register step checks it.",
            subject,
            mlflow_address(),
            type(error).__name__,
        )
