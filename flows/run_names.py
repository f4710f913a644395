"""A run's name, which says its recipe and what started it."""

import re
from collections.abc import Mapping
from typing import Any

from prefect.context import FlowRunContext

# The names that Prefect makes up, such as brave-otter, and Sleek-lorem in its form.
_TWO_WORDS = re.compile(r"[A-Za-z]+-[a-z]+")


def recipe_name(parameters: Mapping[str, Any]) -> str:
    """The name of a run's recipe, made safe to show, as it may not have passed validation."""
    recipe = parameters.get("recipe")
    name = recipe.get("name") if isinstance(recipe, Mapping) else getattr(recipe, "name", None)
    return re.sub(r"[^\w.-]", "_", str(name or "unnamed"))[:100]


def run_name(origin: str = "from Python") -> str:
    """The name for the flow run that is starting. `origin` is for a run without a deployment."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    run, recipe = context.flow_run, recipe_name(context.parameters or {})
    if not run.deployment_id:
        return f"{recipe} {origin}"
    if run.run_count or not _TWO_WORDS.fullmatch(run.name):
        return run.name  # An earlier attempt or a person has named it.
    if run.auto_scheduled:
        return f"{recipe} on schedule"
    if run.created_by and run.created_by.type == "AUTOMATION":
        return f"{recipe} by an automation"
    # The two words are kept, because a person may have typed them.
    return f"{recipe} {'from another flow' if run.parent_task_run_id else 'by hand'} ({run.name})"
