"""A Prefect flow that takes a recipe: it parses and redacts that, and reports failures."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from prefect import Flow
from prefect.client.schemas.objects import FlowRun, State

from corpusmill.flows.outcome import Finished
from corpusmill.recipe import parse_recipe
from corpusmill.tasks.webhook import notify
from corpusmill.utils.urls import redact_json

RECIPE_FOLDER = "CORPUSMILL_RECIPE_FOLDER"
"""A deployment sets this variable for its runs."""


def recipe_folder() -> Path:
    return Path(os.environ.get(RECIPE_FOLDER, ".")).absolute()


class RecipeFlow(Flow[..., Finished]):
    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Parse a recipe from Prefect's run form, with paths relative to the recipe's folder."""
        if isinstance(recipe := parameters.get("recipe"), Mapping):
            parameters = parameters | {"recipe": parse_recipe(recipe, recipe_folder())}
        return super().validate_parameters(parameters)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect stores and shows a run's parameters, and a recipe's URLs may hold passwords."""
        return dict(redact_json(super().serialize_parameters(parameters)))


def recipe_flow(function: Callable[..., Finished]) -> RecipeFlow:
    return RecipeFlow(
        function,
        name="corpusmill",
        persist_result=False,
        on_failure=[report_failure],
        on_crashed=[report_failure],
    )


def report_failure(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
    # Outside a deployment, the only crash that reaches this hook is Ctrl-C, which is no failure.
    if state.is_failed() or flow_run.deployment_id:
        event = "failed" if state.is_failed() else "crashed"
        # The name is sanitised, because it may not have passed validation.
        name = re.sub(r"[^\w.-]", "_", str(flow_run.parameters.get("recipe", {}).get("name")))
        notify(event, name, flow_run.id, f"The run {event}.", reason=state.message)
