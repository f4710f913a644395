"""`corpusmill promote`: moves or unpins an alias without asking the promotion gate."""

from typing import Annotated, NamedTuple

from pydantic import TypeAdapter, ValidationError

from corpusmill.config.sections import Promote
from corpusmill.recipe import Recipe
from corpusmill.store import Store
from corpusmill.tracking.alias import open_aliases
from corpusmill.tracking.alias_record import MAX_REASON_LENGTH
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import ensure_intact, repair_overwritten
from corpusmill.utils.errors import InputError, suggest
from corpusmill.utils.urls import redact


class Promotion(NamedTuple):
    before: int | None
    """The version that had the alias."""
    version: int
    pinned: bool


@mlflow_failures()
def promote_by_hand(name: str, number: int, alias: str, reason: str | None) -> Promotion:
    """Give a version the alias. An older version than the one that had it pins the alias."""
    _validate(name, alias, reason)
    registry = ModelRegistry.existing(name, Store.from_environment())
    with registry.lock():
        repair_overwritten(registry)
        version = ensure_intact(registry, registry.version(number))
        state = open_aliases(registry, alias)[alias]
        holder = state.holder
        state.move(version, "by hand", redact(reason or ""))
    return Promotion(holder.number if holder else None, version.number, state.pinned)


@mlflow_failures()
def unpin(name: str, alias: str, reason: str | None) -> bool:
    """Let the gate move the alias again, and return whether it was pinned."""
    _validate(name, alias, reason)
    registry = ModelRegistry.existing(name, Store.from_environment())
    aliases = registry.aliases()
    with registry.lock():
        state = open_aliases(registry, alias)[alias]
        if not state.pinned:
            if aliases and alias not in aliases:
                hint = suggest(alias, aliases)
                raise InputError(f"--alias: The model {name} has no alias '{alias}'. {hint}")
            return False
        state.unpin(redact(reason or ""))
    return True


def _validate(name: str, alias: str, reason: str | None) -> None:
    """A recipe's rules apply to name and alias, because they go into MLflow's queries unescaped."""
    if reason and len(reason) > MAX_REASON_LENGTH:
        raise InputError(f"--reason: Use at most {MAX_REASON_LENGTH} characters.")
    try:
        TypeAdapter(Annotated[str, Recipe.model_fields["name"]]).validate_python(name)
    except ValidationError:
        raise InputError(f"'{name}' is not a model's name. Give the recipe's `name`.") from None
    try:
        Promote(alias=alias)
    except ValidationError:
        raise InputError(
            "--alias: Use only letters, digits, - and _. MLflow reserves latest, v1, v2 and so on."
        ) from None
