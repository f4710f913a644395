"""Looks up the version that `train.warm_start` names, once a run, so that all steps agree on it."""

import logging
from typing import TYPE_CHECKING

from corpusmill.models.layout import MODEL
from corpusmill.recipe import Recipe
from corpusmill.recipe.champion import Champion
from corpusmill.recipe.job import Job
from corpusmill.store import Store
from corpusmill.tracking.connection import mlflow_address
from corpusmill.tracking.peek import peek
from corpusmill.tracking.reachability import check_reachable
from corpusmill.tracking.refusals import refusal
from corpusmill.tracking.version import NUMBERED
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from corpusmill.tracking.registry import ModelRegistry

logger = logging.getLogger(__name__)

_NOTE = "warm start"


def warm_start_alias(recipe: Recipe) -> str | None:
    return recipe.train.warm_start if recipe.model and recipe.train else None


def pin_champion(recipe: Recipe) -> Champion | None:
    """None if the recipe asks for no warm start, or there is no version to start from."""
    if not (alias := warm_start_alias(recipe)):
        return None
    store = Store.from_environment()
    try:
        return _holder(recipe.name, alias, store)
    except InputError:
        raise
    except Exception as error:
        if refused := refusal(error, mlflow_address()):
            raise refused from None
        # Training must not need MLflow. An older version is still a valid starting point.
        last = _remembered(recipe.name, alias, store)
        logger.warning(
            "Could not look up %s@%s in MLflow at %s (%s). %s",
            *(recipe.name, alias, mlflow_address(), type(error).__name__),
            f"Using version {last.version}, as the last run did." if last else "Starting cold.",
        )
        return last


def remember_champion(job: Job) -> None:
    """Note the job's champion, for a later run that cannot reach MLflow."""
    if alias := warm_start_alias(job.recipe):
        value = job.champion.model_dump() if job.champion else None
        job.store.write_note(_NOTE, job.recipe.name, alias, value=value)


def _holder(name: str, alias: str, store: Store) -> Champion | None:
    seen = peek(name, alias)
    version = seen.holder if seen else _registry(name, store).holder(alias)
    if version is None and NUMBERED.fullmatch(alias):
        version = _registry(name, store).named(alias)
    if version is None:
        return None
    if version.erased:
        # An erasure that was stopped may have left its files, and they must not be handed down.
        logger.warning("%s@%s is version %d, which was erased.", name, alias, version.number)
        return None
    export = store.find_by_digest("finetune", version.key) if version.key else None
    if not export or export.digest(MODEL) != version.digest:
        export = _registry(name, store).export(version)
    return Champion(version=version.original, digest=export.digest(MODEL), stored=export.name)


def _registry(name: str, store: Store) -> "ModelRegistry":
    # MLflow takes seconds to import, so it is used only if `peek` or the store cannot answer.
    from corpusmill.tracking.registry import ModelRegistry

    check_reachable()
    return ModelRegistry(name, store)


def _remembered(name: str, alias: str, store: Store) -> Champion | None:
    if not (note := store.read_note(_NOTE, name, alias)):
        return None
    champion = Champion.model_validate(note)
    export = store.find_by_digest(*champion.stored.split("/"))
    return champion if export and export.digest(MODEL) == champion.digest else None
