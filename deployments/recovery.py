"""Getting runs going again after their process, their worker or the whole stack has gone.

A recipe's run is resubmitted under its own id, which is what keeps its MLflow run. A GPU run is
only marked Crashed: the run that waits for it starts the next.
"""

from datetime import timedelta

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import State, StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.states import Cancelled, Scheduled

from corpusmill.deployments.pools import CPU_POOL, GPU_POOL

RECIPE_TAG = "corpusmill"
GPU_TAG = "corpusmill-gpu"
HEARTBEAT_SECONDS = 30

_RESUBMISSIONS = 3
_RESUBMITTED = "Resubmitted"
_NOT_AT_WORK = (
    "Completed",
    "Failed",
    "Crashed",
    "Cancelling",
    "Cancelled",
    "Paused",
    "Suspended",
    "Scheduled",
    "AwaitingRetry",
    _RESUBMITTED,
)


def create_automations(client: SyncPrefectClient) -> None:
    """One that exists is left alone: it may be edited, and an update would drop what it watches."""
    for automation in _automations():
        if not client.read_automations_by_name(automation.name):
            client.create_automation(automation)


def requeue_unfinished(client: SyncPrefectClient) -> int:
    """For a moment when no worker is running. Returns how many recipes' runs will go on."""
    unfinished = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
    runs = client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate({"state": {"type": {"any_": unfinished}}}),
        work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [CPU_POOL, GPU_POOL]}}),
    )
    for run in runs:
        state: State = Scheduled(name=_RESUBMITTED, message="`corpusmill up` stopped meanwhile.")
        if run.state_type == StateType.CANCELLING:
            state = Cancelled()
        client.set_flow_run_state(run.id, state, force=True)
    return sum(RECIPE_TAG in run.tags and run.state_type != StateType.CANCELLING for run in runs)


def _automations() -> list[AutomationCore]:
    both = [RECIPE_TAG, GPU_TAG]
    return [
        _automation(
            "notice a lost worker",
            _trigger(
                both,
                after=["Running", "heartbeat"],
                expect=["heartbeat", *_NOT_AT_WORK],
                within=timedelta(seconds=3 * HEARTBEAT_SECONDS),
            ),
            _change(StateType.CRASHED, "Its heartbeats stopped."),
        ),
        _automation(
            "notice a run that never starts",
            _trigger(both, ["Pending"], ["Running", *_NOT_AT_WORK], timedelta(hours=1)),
            _change(StateType.CRASHED, "It did not start."),
        ),
        _automation(
            "resubmit a crashed run",
            # Not at once: a worker reports a crash twice, some seconds apart, and the second
            # report would end the new attempt.
            _trigger(
                [RECIPE_TAG],
                after=["Crashed"],
                expect=["Running", "heartbeat", *(set(_NOT_AT_WORK) - {"Crashed"})],
                within=timedelta(seconds=60),
            ),
            _change(StateType.SCHEDULED, "It goes on after a crash.", _RESUBMITTED),
        ),
        _automation(
            "give up on a run that keeps crashing",
            _trigger([RECIPE_TAG], ["Crashed"], ["Crashed"], timedelta(days=30), _RESUBMISSIONS),
            _change(StateType.FAILED, "It crashed too many times."),
        ),
    ]


def _trigger(
    tags: list[str], after: list[str], expect: list[str], within: timedelta, times: int = 0
) -> EventTrigger:
    """Fires for a run that has an `expect` event so many `times`, or by default none at all."""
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


def _automation(job: str, trigger: EventTrigger, action: ChangeFlowRunState) -> AutomationCore:
    return AutomationCore(name=f"corpusmill: {job}", trigger=trigger, actions=[action])
