"""A Prefect flow that takes a recipe: it parses and redacts that, and reports how a run ended."""

import copy
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, Self

from prefect import Flow, get_client
from prefect.client.schemas.objects import FlowRun, State

from corpusmill.flows.final_state import with_final_message
from corpusmill.flows.outcome import Finished
from corpusmill.flows.run_names import add_headline, run_name
from corpusmill.recipe import Recipe, parse_recipe
from corpusmill.tasks import summary
from corpusmill.tasks.attempts import close_attempt
from corpusmill.tasks.endings import publish_ending, publish_failure
from corpusmill.tasks.links import recipe_name
from corpusmill.tasks.webhook import notify
from corpusmill.utils.urls import redact_json

RECIPE_FOLDER = "CORPUSMILL_RECIPE_FOLDER"
"""A deployment sets this variable for its runs."""


def recipe_folder() -> Path:
    return Path(os.environ.get(RECIPE_FOLDER, ".")).absolute()


def stored_recipe(form: Mapping[str, Any]) -> Recipe:
    """A recipe from a deployment or its run form, with paths relative to the recipe's folder."""
    return parse_recipe(form, recipe_folder())


class RecipeFlow(Flow[..., Finished]):
    def started(self, origin: str) -> Self:
        """This flow, with runs that are named after their recipe and `origin`."""
        named = copy.copy(self)  # `with_options` would drop the redaction of its parameters.
        named.flow_run_name = lambda: run_name(origin)
        return named

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect stores and shows a run's parameters, and a recipe's URLs may hold passwords."""
        return dict(redact_json(super().serialize_parameters(parameters)))


def recipe_flow(function: Callable[..., Finished]) -> RecipeFlow:
    @with_final_message(lambda finished: finished.outcome["headline"])
    @wraps(function)
    def run(recipe: Recipe | Mapping[str, Any], *args: Any, **kwargs: Any) -> Finished:
        name = recipe_name({"recipe": recipe})
        try:
            if not isinstance(recipe, Recipe):
                recipe = stored_recipe(recipe)
            finished = function(recipe, *args, **kwargs)
        except Exception as error:
            publish_failure(error)
            summary.show_failure(name, error)
            raise
        summary.show_outcome(finished.job, finished.outcome)
        if finished.outcome["version"]:
            add_headline(finished.outcome["headline"])
        return finished

    return RecipeFlow(
        run,
        name="corpusmill",
        flow_run_name=run_name,
        # The run parses the form's recipe itself, so that a mistake in it ends like any other.
        validate_parameters=False,
        persist_result=False,
        on_failure=[report_failure],
        on_crashed=[close_tasks, publish_crash, report_failure],
    )


def close_tasks(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    """The worker calls this after a run's process has died."""
    if flow_run.deployment_id:
        with get_client(sync_client=True) as client:
            # On a busy worker, the next attempt may have begun already.
            if (now := client.read_flow_run(flow_run.id).state) and now.is_final():
                close_attempt(client, flow_run.id)


def publish_crash(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    # If MLflow is down, the next run does this.
    with suppress(Exception), get_client(sync_client=True) as client:
        publish_ending(client, flow_run.id)


def report_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    # Outside a deployment, the only crash that reaches this hook is Ctrl-C, which is no failure.
    if state.is_failed() or flow_run.deployment_id:
        event = "failed" if state.is_failed() else "crashed"
        name = recipe_name(flow_run.parameters)
        notify(event, name, flow_run.id, f"The run {event}.", reason=state.message)
