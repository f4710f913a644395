"""`corpusmill promote`: moves or unpins an alias without asking the promotion gate."""

from typing import Annotated, NamedTuple

from pydantic import TypeAdapter, ValidationError

from corpusmill.config.sections import Promote
from corpusmill.recipe import Recipe
from corpusmill.store import Store
from corpusmill.tracking.alias import Alias
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.registry import ModelRegistry, unregistered_error
from corpusmill.tracking.repair import ensure_intact, repair_overwritten
from corpusmill.utils.errors import InputError, suggest
from corpusmill.utils.urls import redact


class Move(NamedTuple):
    before: int | None
    """The version that had the alias."""
    version: int
    pinned: bool


@mlflow_failures()
def promote_by_hand(name: str, number: int, alias: str, reason: str | None) -> Move:
    """Give a version the alias. An older version than the one that had it pins the alias."""
    _validate(name, alias)
    registry = ModelRegistry(name, Store.from_environment())
    with registry.lock():
        repair_overwritten(registry)
        version = ensure_intact(registry, registry.version(number))
        state = Alias(registry, alias)
        holder = state.holder
        if holder != version:
            replaced = f", in place of version {holder.number}" if holder else ""
            registry.record_verdict(version, f"Made {alias} by hand{replaced}{_ending(reason)}")
            if holder:
                lost = f"Lost {alias} to version {version.number} by hand{_ending(reason)}"
                registry.record_verdict(holder, lost)
        state.move(version, by_hand=True)
    return Move(holder.number if holder else None, version.number, state.pinned)


@mlflow_failures()
def unpin(name: str, alias: str, reason: str | None) -> bool:
    """Let the gate move the alias again, and return whether it was pinned."""
    _validate(name, alias)
    registry = ModelRegistry(name, Store.from_environment())
    if (aliases := registry.aliases()) is None:
        raise unregistered_error(name)
    with registry.lock():
        state = Alias(registry, alias)
        if not state.pinned:
            if aliases and alias not in aliases:
                hint = suggest(alias, aliases)
                raise InputError(f"--alias: The model {name} has no alias '{alias}'. {hint}")
            return False
        state.unpin()
        if state.holder:
            registry.record_verdict(state.holder, f"Unpinned {alias} by hand{_ending(reason)}")
    return True


def _ending(reason: str | None) -> str:
    return f": {redact(reason)}" if reason else "."


def _validate(name: str, alias: str) -> None:
    """Apply a recipe's rules to both, because they go into MLflow's queries unescaped."""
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
