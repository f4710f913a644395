"""Moving an alias without asking the gate."""

from typing import Annotated

from pydantic import TypeAdapter, ValidationError

from corpusmill.errors import InputError
from corpusmill.recipe import Recipe
from corpusmill.recipe.sections import Promote
from corpusmill.store import Store
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.urls import redact


@mlflow_failures()
def promote_by_hand(name: str, number: int, alias: str, reason: str | None) -> int | None:
    """Give a version the alias, and return the number of the version that had it."""
    _check(name, alias)
    registry = ModelRegistry(name, Store.from_environment())
    registry.export(registry.version(number))  # Lost or damaged files must not go live.
    why = f": {redact(reason)}" if reason else "."
    with registry.turn():
        version, holder = registry.version(number), registry.holder(alias)
        if holder != version:
            replaced = f", in place of version {holder.number}" if holder else ""
            registry.record_verdict(version, f"Made {alias} by hand{replaced}{why}")
            if holder:
                registry.mark_live(alias, holder)
                registry.record_verdict(holder, f"Lost {alias} to version {number} by hand{why}")
            registry.move_alias(alias, version)
    return holder.number if holder else None


def _check(name: str, alias: str) -> None:
    """Both go into MLflow's queries, so they keep to the rules of a recipe."""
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
