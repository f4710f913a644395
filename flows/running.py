"""Starting the flow from Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpusmill.flows.console import own_messages_only
from corpusmill.flows.embedded import prefect_server

if TYPE_CHECKING:
    from corpusmill.flows.outcome import Finished
    from corpusmill.recipe import Recipe


def train(
    recipe: Recipe | Mapping[str, Any] | str | Path,
    *,
    until: str | None = None,
    force: Sequence[str] = (),
) -> dict[str, Any]:
    """Run a recipe, given as a file, a mapping or a `Recipe`, and return what `run --json` prints.

    `until` names the last step to run, and `force` those to compute even if they are cached.
    """
    # Imported here, because the embedded server's process imports this package too.
    from corpusmill.recipe import Recipe, load_recipe, parse_recipe

    if isinstance(recipe, Mapping):
        recipe = parse_recipe(recipe)
    elif not isinstance(recipe, Recipe):
        recipe = load_recipe(recipe)
    finished = run_flow(recipe, until, force, origin="from Python", console=own_messages_only)
    return finished.for_caller()


def run_flow(
    recipe: Recipe,
    until: str | None = None,
    force: Sequence[str] = (),
    *,
    origin: str,
    console: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> Finished:
    """`origin` ends the run's name, as in "tickets from Python"."""
    from corpusmill.steps.order import check_kinds

    check_kinds(until, *force)
    with prefect_server(meanwhile=_warm_up):
        from corpusmill.flows.mill import mill

        with console():  # After the imports, which set up Prefect's logging.
            return mill.started(origin)(recipe, until, list(force))


def _warm_up() -> None:
    """Do the slow imports and connect to MLflow while an embedded server starts."""
    import corpusmill.flows.mill  # noqa: F401
    from corpusmill.tracking.connection import connect

    # Training does not need MLflow; the tasks that do will report the trouble.
    with suppress(Exception):
        connect()
