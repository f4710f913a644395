"""Copies the end of a flow run to MLflow, where `publish` could not: it had no job, or no time."""

import logging
from contextlib import ExitStack, suppress
from datetime import datetime
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from corpusmill.store import Store
from corpusmill.tasks.execution import cause_of
from corpusmill.tasks.links import prefect_tags
from corpusmill.tasks.summary import show_mlflow_run
from corpusmill.tracking import run_page, runs, unfinished_runs
from corpusmill.tracking.connection import database_uri, tracking_uri
from corpusmill.tracking.experiments import mlflow_page
from corpusmill.tracking.reachability import check_reachable
from corpusmill.tracking.unfinished_runs import Ending
from corpusmill.utils.digests import digest_json
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact

logger = logging.getLogger(__name__)

PUBLISHED_LABEL = "corpusmill.published-attempt"
"""The number of the last attempt whose failure an MLflow run shows."""
_MLFLOW_LABEL = "corpusmill.mlflow"
"""A digest of the address of the MLflow that a run writes to."""


def label_with_mlflow(run: FlowRun) -> None:
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(run.id, {_MLFLOW_LABEL: _mlflow_digest()})


def belongs_in_our_mlflow(run: FlowRun) -> bool:
    """People who share a Prefect server may not share MLflow, and a cause can quote their data.

    A run that never started has no label, and its cause holds nothing from the data.
    """
    return not run.run_count or run.labels.get(_MLFLOW_LABEL) == _mlflow_digest()


def _mlflow_digest() -> str:
    """The same with and without `up`, whose server has the home's database."""
    return digest_json(redact(database_uri(tracking_uri()) or tracking_uri()).rstrip("/"))[:16]


def ending_by(error: BaseException) -> Ending:
    if isinstance(error, Exception):
        return Ending("FAILED", cause_of(error))
    return Ending("KILLED", "It was cancelled, or stopped by Ctrl-C or SIGTERM.")


def ending_of(run: FlowRun) -> Ending | None:
    """How a flow run's last attempt ended, in MLflow's terms. None if it may still be going on."""
    state = run.state
    if state is None:
        return None
    message, time = redact(state.message or ""), _milliseconds(state.timestamp)
    if state.is_completed():
        return Ending("FINISHED", "", time)
    if state.is_failed():
        return Ending("FAILED", message or "The flow run failed.", time)
    if state.is_cancelled():
        return Ending("KILLED", f"It was cancelled. {message}".strip(), time)
    if state.is_crashed():
        return Ending("KILLED", message or "The flow run crashed.", time)
    # A flow that waits for its own retry still has its process.
    if state.is_scheduled() and state.name != "AwaitingRetry":
        return Ending("KILLED", f"It waits to be resumed. {message}".strip(), time)
    return None


def publish_failure(error: Exception) -> None:
    """Make sure that MLflow shows this failure of the current flow run. This never raises."""
    context = FlowRunContext.get()
    assert context and context.flow_run
    try:
        check_reachable()
        with get_client(sync_client=True) as client:
            run = client.read_flow_run(context.flow_run.id)
            with experiment_lock(_experiment(run)):
                experiment, run_id = _record(client, run, ending_by(error))
        show_mlflow_run(_recipe_name(run), run_id, mlflow_page(experiment, run_id))
    except Exception:
        logger.warning("MLflow did not take the failure. The next run passes it on.")


def publish_ending(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    """Make sure that MLflow shows how a flow run failed, crashed or was cancelled."""
    check_reachable()
    with experiment_lock(_experiment(client.read_flow_run(flow_run_id))):
        # Read again under the lock, which a new attempt takes before it reopens the MLflow run.
        run = client.read_flow_run(flow_run_id)
        if ending := ending_of(run):
            _record(client, run, ending)


def experiment_lock(name: str) -> ExitStack:
    """The lock that `Publisher` takes. A store that is out of order must not hide the failure."""
    held = ExitStack()
    with suppress(InputError, RunError, OSError):
        held.enter_context(Store.from_environment().lock(f"experiment-{name}"))
    return held


def _record(client: SyncPrefectClient, run: FlowRun, ending: Ending) -> tuple[str, str]:
    tags = {runs.FLOW_RUN: str(run.id), run_page.PREFECT_NAME: run.name}
    tags |= prefect_tags(run.id, run.run_count)
    start_time = _milliseconds(run.start_time) or ending.time
    recorded = unfinished_runs.record_failure(_experiment(run), tags, start_time, ending)
    client.update_flow_run_labels(run.id, {PUBLISHED_LABEL: run.run_count})
    return unfinished_runs.experiment_name(recorded), recorded.info.run_id


def _recipe_name(run: FlowRun) -> str:
    if "recipe" not in run.parameters:
        return run.name.removesuffix(" sweep")  # A sweep has no parameters.
    recipe = run.parameters["recipe"]
    return str((isinstance(recipe, dict) and recipe.get("name")) or "unnamed")[:100]


def _experiment(run: FlowRun) -> str:
    return unfinished_runs.usable_name(_recipe_name(run))


def _milliseconds(time: datetime | None) -> int | None:
    return int(time.timestamp() * 1000) if time else None
