"""A run's name, which says its recipe, what started it and, at the end, its outcome."""

from prefect import get_client
from prefect.context import FlowRunContext

from corpusmill.tasks.execution import never_failing
from corpusmill.tasks.links import recipe_name

_BEFORE_HEADLINE = " · "


def run_name(origin: str = "from Python") -> str:
    """The name for the flow run that is starting. `origin` is for a run without a deployment."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    run, recipe = context.flow_run, recipe_name(context.parameters or {})
    if not run.deployment_id:
        return f"{recipe} {origin}"
    if run.run_count:
        return run.name.partition(_BEFORE_HEADLINE)[0]
    if run.auto_scheduled:
        return f"{recipe} on schedule"
    if run.created_by and run.created_by.type == "AUTOMATION":
        return f"{recipe} by an automation"
    # Prefect makes a name up, unless a person has typed one, so it is kept.
    return f"{recipe} {'from another flow' if run.parent_task_run_id else 'by hand'} ({run.name})"


def add_headline(headline: str) -> None:
    """Prefect's list of runs shows no state message, so the name gets the outcome too."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    run = context.flow_run
    with never_failing("rename the run"), get_client(sync_client=True) as client:
        client.set_flow_run_name(run.id, f"{run.name}{_BEFORE_HEADLINE}{headline}")
