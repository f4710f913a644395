"""Restarts flow runs after their process, their worker or the whole stack has died.

A recipe's run is resubmitted under the same id, so it keeps its MLflow run. A GPU run is only
marked Crashed, and its parent run then starts another.
"""

from datetime import timedelta

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture

from corpusmill.deployments.pools import CPU_POOL, GPU_POOL
from corpusmill.tasks.abandoned import RESUBMITTED, UNFINISHED, requeue

RECIPE_TAG = "corpusmill"
GPU_TAG = "corpusmill-gpu"
HEARTBEAT_SECONDS = 30

_NO_HEARTBEAT = "Its heartbeats stopped."
_NO_START = "It did not start."
_GIVEN_UP = "It crashed too many times."
LOST_RUN_MESSAGES = [_NO_HEARTBEAT, _NO_START, _GIVEN_UP]
"""The messages of the states that the automations set. No run can report these itself."""

_RESUBMISSIONS = 3
_NOT_RUNNING = (
    "Completed",
    "Failed",
    "Crashed",
    "Cancelling",
    "Cancelled",
    "Paused",
    "Suspended",
    "Scheduled",
    "AwaitingRetry",
    RESUBMITTED,
)


def create_automations(client: SyncPrefectClient) -> None:
    """Create the missing ones. An update would undo a user's edits and reset pending triggers."""
    for automation in _automations():
        if not client.read_automations_by_name(automation.name):
            client.create_automation(automation)


def requeue_unfinished(client: SyncPrefectClient) -> int:
    """Reschedule unfinished runs, while no worker is running. Returns how many are of recipes."""
    runs = client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": UNFINISHED}}}),
        work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [CPU_POOL, GPU_POOL]}}),
    )
    for run in runs:
        requeue(client, run)
    return sum(RECIPE_TAG in run.tags and run.state_type != StateType.CANCELLING for run in runs)


def _automations() -> list[AutomationCore]:
    both, crashed = [RECIPE_TAG, GPU_TAG], StateType.CRASHED
    silence = timedelta(seconds=3 * HEARTBEAT_SECONDS)
    no_crash = ["Running", "heartbeat", *(set(_NOT_RUNNING) - {"Crashed"})]
    return [
        _automation(
            "notice a lost worker",
            _trigger(both, ["Running", "heartbeat"], ["heartbeat", *_NOT_RUNNING], silence),
            _change(crashed, _NO_HEARTBEAT),
        ),
        _automation(
            "notice a run that never starts",
            _trigger(both, ["Pending"], ["Running", *_NOT_RUNNING], timedelta(hours=1)),
            _change(crashed, _NO_START),
        ),
        _automation(
            "resubmit a crashed run",
            # Not at once: a worker reports a crash twice, some seconds apart, and the second
            # report would end the new attempt.
            _trigger([RECIPE_TAG], ["Crashed"], no_crash, timedelta(seconds=60)),
            _change(StateType.SCHEDULED, "It goes on after a crash.", RESUBMITTED),
        ),
        _automation(
            "give up on a run that keeps crashing",
            _trigger([RECIPE_TAG], ["Crashed"], ["Crashed"], timedelta(days=30), _RESUBMISSIONS),
            _change(StateType.FAILED, _GIVEN_UP),
        ),
    ]


def _trigger(
    tags: list[str], after: list[str], expect: list[str], within: timedelta, times: int = 0
) -> EventTrigger:
    """Fires if `after` is followed by `times` of the `expect` events, or by none if that is 0."""
    return EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": [f"prefect.tag.{tag}" for tag in tags]},
        for_each={"prefect.resource.id"},
        after={f"prefect.flow-run.{event}" for event in after},
        expect={f"prefect.flow-run.{event}" for event in expect},
        within=within,
        posture=Posture.Reactive if times else Posture.Proactive,
        threshold=times or 1,
    )


def _change(state: StateType, message: str, name: str | None = None) -> ChangeFlowRunState:
    return ChangeFlowRunState(state=state, name=name, message=message, force=False)


def _automation(name: str, trigger: EventTrigger, action: ChangeFlowRunState) -> AutomationCore:
    return AutomationCore(name=f"corpusmill: {name}", trigger=trigger, actions=[action])
