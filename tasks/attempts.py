"""Closes what a killed attempt of a flow run left open: its task runs and its progress bars."""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import ArtifactFilter, FlowFilter, FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import TERMINAL_STATES, FlowRun, State, StateType
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

logger = logging.getLogger(__name__)

_OUR_FLOWS = FlowFilter.model_validate(
    {"name": {"any_": ["corpusmill", "corpusmill-gpu", "corpusmill-sweep"]}}
)
_UNFINISHED = TaskRunFilter.model_validate(
    {"state": {"type": {"any_": [kind for kind in StateType if kind not in TERMINAL_STATES]}}}
)
# The end of a task reaches the server later than the end of its flow run.
_TIME_TO_RECORD = timedelta(minutes=1)


def close_attempt(client: SyncPrefectClient, flow_run_id: UUID) -> None:
    """Mark a dead attempt's unfinished task runs Crashed, and remove its unfinished bars."""
    run = FlowRunFilter.model_validate({"id": {"any_": [flow_run_id]}})
    for task in client.read_task_runs(flow_run_filter=run, task_run_filter=_UNFINISHED):
        # A task run that stands for a sub-run follows that run, which may still be going on.
        if not (task.state and task.state.state_details.child_flow_run_id):
            ended: State = Crashed(message="Its flow run was stopped before this task ended.")
            client.set_task_run_state(task.id, ended, force=True)
    bars = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [flow_run_id]}, "type": {"any_": ["progress"]}}
    )
    for bar in client.read_artifacts(artifact_filter=bars):
        if bar.data != 100:
            with suppress(ObjectNotFound):  # Another run may be closing it too.
                client.delete_artifact(bar.id)


def begin_attempt(run: FlowRun) -> None:
    """Close this run's last attempt, if it had one, and those of runs that have ended."""
    with get_client(sync_client=True) as client:
        if run.run_count > 1:
            logger.info("This is attempt %d. %s", run.run_count, _why_again(client, run))
            close_attempt(client, run.id)
        _close_ended_runs(client)


def _why_again(client: SyncPrefectClient, run: FlowRun) -> str:
    states = sorted(client.read_flow_run_states(run.id), key=lambda state: state.timestamp)
    starts = [position for position, state in enumerate(states) if state.is_running()]
    ending = states[starts[-2] + 1] if len(starts) > 1 else None
    if ending and ending.is_crashed():
        return f"The last one crashed: {ending.message}"
    if ending and ending.is_scheduled() and ending.message:
        return f"The last one was interrupted: {ending.message}"
    if ending and ending.is_cancelling():
        return "The last one was cancelled, and the run was retried."
    if ending and ending.is_final():
        return f"The last one ended as {ending.name}, and the run was retried."
    return "The last one was interrupted."


def _close_ended_runs(client: SyncPrefectClient) -> None:
    """If a run is given up after its worker has vanished, no process is left to close it."""
    ended = FlowRunFilter.model_validate(
        {
            "state": {"type": {"any_": list(TERMINAL_STATES)}},
            "end_time": {"before_": datetime.now(UTC) - _TIME_TO_RECORD},
        }
    )
    for run in client.read_flow_runs(
        flow_filter=_OUR_FLOWS, flow_run_filter=ended, task_run_filter=_UNFINISHED
    ):
        close_attempt(client, run.id)
