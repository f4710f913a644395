"""Closes what a kill or an outage has left running, in Prefect and in MLflow.

A flow run counts as dead only if its lock in this home is free (see `liveness`), or if the server
that its worker needs is down. An MLflow run is closed only if its flow run is dead or has ended.
"""

import logging
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.client.schemas.sorting import FlowRunSort
from prefect.states import Cancelled, Crashed, Scheduled

from corpusmill.tasks import liveness
from corpusmill.tasks.attempts import close_attempt
from corpusmill.tasks.endings import (
    PUBLISHED_LABEL,
    belongs_in_our_mlflow,
    ending_of,
    experiment_lock,
    publish_ending,
)
from corpusmill.tasks.execution import never_failing
from corpusmill.tasks.links import prefect_page, recipe_name
from corpusmill.tasks.webhook import notify
from corpusmill.tracking import run_page, runs, unfinished_runs
from corpusmill.tracking.connection import connect
from corpusmill.tracking.reachability import check_reachable
from corpusmill.utils.loopback import running_stack

logger = logging.getLogger(__name__)

RESUBMITTED = "Resubmitted"
UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]

_KILLED = (
    "Its process was killed, or lost its connection to Prefect. The work so far is kept, and the "
    "same command goes on from there."
)
_TRACKED_FLOWS = FlowFilter.model_validate({"name": {"any_": ["corpusmill", "corpusmill-sweep"]}})
_WORK = "close earlier runs"
_PAGE_SIZE = 200
_TIME_TO_MARK = timedelta(minutes=10)
_TIME_TO_PUBLISH = timedelta(days=30)


def close_abandoned() -> None:
    """Every flow run does this at its start. This never raises."""
    with never_failing(_WORK), get_client(sync_client=True) as client:
        dead_elsewhere = _close_dead_flow_runs(client)
        check_reachable()
        _end_running_in_mlflow(client, dead_elsewhere)
        _publish_failures(client)


def close_for_stack() -> None:
    """For `up`, at its start. It also links the runs of embedded servers, which had no page."""
    with never_failing(_WORK), get_client(sync_client=True) as client:
        _close_unmarked(client)
    close_abandoned()
    with never_failing(_WORK), get_client(sync_client=True) as client:
        check_reachable()
        unlinked = list(unfinished_runs.search_everywhere(f"tags.`{run_page.PREFECT_URL}` IS NULL"))
        known = _read(client, (run.data.tags[runs.FLOW_RUN] for run in unlinked))
        for run in unlinked:
            flow_run_id = run.data.tags[runs.FLOW_RUN]
            if flow_run_id in known and (page := prefect_page("flow-run", flow_run_id)):
                run_page.add_prefect_link(run, page)


def close_for_embedded_server() -> None:
    """A deployed run in this home's database is dead unless `up` is running. It resumes there."""
    with never_failing(_WORK), get_client(sync_client=True) as client:
        _close_unmarked(client)
        deployed = _find(client, state=_any_of(UNFINISHED), deployment_id={"is_null_": False})
        # Asked after the runs were read, because `up` may have started since this server did.
        if deployed and not running_stack():
            for run in deployed:
                requeue(client, run)


def requeue(client: SyncPrefectClient, run: FlowRun) -> None:
    """Reschedule a deployed run whose worker has stopped."""
    state: State = Scheduled(name=RESUBMITTED, message="`corpusmill up` stopped meanwhile.")
    if run.state_type == StateType.CANCELLING:
        state = Cancelled()
    client.set_flow_run_state(run.id, state, force=True)
    close_attempt(client, run.id)


def _close_dead_flow_runs(client: SyncPrefectClient) -> set[str]:
    """Returns the ids of the dead runs that belong to another Prefect server."""
    # The locks come first: a run whose lock is free has stored its last state already.
    marked = liveness.marked_runs()
    known, elsewhere = _read(client, map(str, marked)), set()
    for flow_run_id, alive in marked.items():
        run = known.get(str(flow_run_id))
        if run is None:
            if not alive:
                elsewhere.add(str(flow_run_id))
                liveness.forget_if_old(flow_run_id)
        elif run.state and run.state.is_final():
            liveness.forget(flow_run_id)
        elif not alive:
            _crash(client, run)
            liveness.forget(flow_run_id)
    return elsewhere


def _close_unmarked(client: SyncPrefectClient) -> None:
    """Close the runs in this home's database that died before they could take their lock."""
    old = {"before_": datetime.now(UTC) - _TIME_TO_MARK}
    for run in _find(
        client,
        _TRACKED_FLOWS,
        state=_any_of(UNFINISHED),
        deployment_id={"is_null_": True},
        expected_start_time=old,
    ):
        if liveness.HOST_LABEL not in run.labels:
            _crash(client, run)


def _crash(client: SyncPrefectClient, run: FlowRun) -> None:
    logger.info("Closing the run %s, whose process has died.", run.name)
    close_attempt(client, run.id)
    cancelling = run.state_type == StateType.CANCELLING
    state: State = Cancelled() if cancelling else Crashed(message=_KILLED)
    client.set_flow_run_state(run.id, state, force=True)
    if "recipe" in run.parameters and not cancelling:
        notify("crashed", recipe_name(run.parameters), run.id, "The run crashed.", reason=_KILLED)


def _end_running_in_mlflow(client: SyncPrefectClient, dead_elsewhere: set[str]) -> None:
    running = list(unfinished_runs.search_everywhere("attributes.status = 'RUNNING'"))
    known = _read(client, (run.data.tags[runs.FLOW_RUN] for run in running))
    for run in running:
        flow_run_id = run.data.tags[runs.FLOW_RUN]
        with never_failing(_WORK):  # A shared server may refuse one run, and allow the next.
            if flow_run_id in dead_elsewhere:
                runs.end(run, "KILLED", _KILLED)
            elif flow_run_id in known and ending_of(known[flow_run_id]):
                # Read again under the lock, which a new attempt takes before it reopens the run.
                with experiment_lock(unfinished_runs.experiment_name(run)):
                    ending = ending_of(client.read_flow_run(UUID(flow_run_id)))
                    if ending and connect().get_run(run.info.run_id).info.status == "RUNNING":
                        runs.end(run, *ending)


def _publish_failures(client: SyncPrefectClient) -> None:
    """Give an MLflow run to the flow runs that died early, or failed while MLflow was down."""
    ended = _any_of([StateType.FAILED, StateType.CRASHED, StateType.CANCELLED])
    recent = {"after_": datetime.now(UTC) - _TIME_TO_PUBLISH}
    for run in reversed(_find(client, _TRACKED_FLOWS, state=ended, expected_start_time=recent)):
        cancelled_unstarted = run.state_type == StateType.CANCELLED and not run.run_count
        published = run.labels.get(PUBLISHED_LABEL) == run.run_count
        if belongs_in_our_mlflow(run) and not published and not cancelled_unstarted:
            with never_failing(_WORK):
                publish_ending(client, run.id)


def _read(client: SyncPrefectClient, ids: Iterable[str]) -> dict[str, FlowRun]:
    """Those of these flow runs that the server has. A tag in MLflow may hold any text."""
    valid = sorted({each for each in ids if _is_uuid(each)})
    pages = (valid[start : start + _PAGE_SIZE] for start in range(0, len(valid), _PAGE_SIZE))
    return {str(run.id): run for page in pages for run in _find(client, id={"any_": page})}


def _is_uuid(text: str) -> bool:
    try:
        UUID(text)
    except ValueError:
        return False
    return True


def _find(
    client: SyncPrefectClient, flows: FlowFilter | None = None, **conditions: Any
) -> list[FlowRun]:
    """The newest flow runs that meet the conditions, at most the server's limit of 200."""
    return client.read_flow_runs(
        flow_filter=flows,
        flow_run_filter=FlowRunFilter.model_validate(conditions),
        sort=FlowRunSort.EXPECTED_START_TIME_DESC,
    )


def _any_of(types: list[StateType]) -> dict[str, Any]:
    return {"type": {"any_": types}}
