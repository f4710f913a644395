"""Removes the logs, artifacts, messages and events of flow runs from Prefect.

Prefect's API cannot delete an event or change an earlier state, so the home's own database is
edited directly. That keeps the list of runs. On another server, the runs themselves are deleted.
"""

import json
import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from corpusmill.flows.embedded import in_own_server, prefect_home
from corpusmill.flows.refusals import reporting_refusal
from corpusmill.utils.compacting import compact, opened
from corpusmill.utils.loopback import running_stack

if TYPE_CHECKING:
    from prefect.client.orchestration import SyncPrefectClient

_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PAGE_SIZE = 200
# A server stores events and the states of tasks in batches, every 5 seconds.
_SECONDS_UNTIL_STORED = 15
# Events repeat a state's message, and automations keep copies of events.
_EVENT_TABLES = (
    *("events", "automation_bucket", "automation_held_event"),
    *("automation_event_follower", "composite_trigger_child_firing"),
)
_STARTED_RUNS = """
    SELECT run.id, run.name, flow.name, run.parameters, run.run_count,
        EXISTS (SELECT 1 FROM flow_run_state WHERE flow_run_id = run.id AND type = 'FAILED')
    FROM flow_run AS run JOIN flow ON flow.id = run.flow_id
    WHERE run.run_count > 0 AND (
        EXISTS (SELECT 1 FROM log WHERE flow_run_id = run.id)
        OR EXISTS (SELECT 1 FROM artifact WHERE flow_run_id = run.id)
        OR EXISTS (SELECT 1 FROM flow_run_state WHERE flow_run_id = run.id AND message != '')
    )
"""
_OF_RUNS = "flow_run_id IN (SELECT value FROM json_each(:runs))"
_SECONDS_SINCE_LAST_STATE = (
    "SELECT (julianday('now') - julianday(max(timestamp))) * 86400 FROM flow_run_state"
    f" WHERE {_OF_RUNS}"
)
_REMOVALS = (
    f"UPDATE flow_run_state SET message = NULL, data = NULL, result_artifact_id = NULL"
    f" WHERE {_OF_RUNS}",
    "UPDATE task_run_state SET message = NULL, data = NULL, result_artifact_id = NULL"
    f" WHERE task_run_id IN (SELECT id FROM task_run WHERE {_OF_RUNS})",
    f"DELETE FROM log WHERE {_OF_RUNS}",
    f"DELETE FROM artifact WHERE {_OF_RUNS}",
    f"DELETE FROM artifact_collection WHERE {_OF_RUNS}",
    "DELETE FROM event_resources WHERE event_id NOT IN (SELECT id FROM events)",
)


class FlowRun(NamedTuple):
    id: str
    recipe: str | None
    """None for a flow of the user's own, and for a GPU run."""
    owner: str | None
    """For a GPU run, the flow run that started it."""
    attempts: int
    has_failed: bool

    @classmethod
    def of(
        cls, id: str, name: str, flow: str, parameters: dict[str, Any], attempts: int, failed: bool
    ) -> "FlowRun":
        recipe = None
        if flow == "corpusmill-sweep":
            recipe = name.removesuffix(" sweep")
        elif flow == "corpusmill" and isinstance(parameters.get("recipe"), dict):
            recipe = parameters["recipe"].get("name")
        owner = parameters.get("owner_id") if flow == "corpusmill-gpu" else None
        return cls(id, recipe, owner, attempts, bool(failed))


def runs_in_home() -> list[FlowRun]:
    """The flow runs that have started, and have not been erased yet."""
    if not (database := _database()):
        return []
    with opened(database) as connection:
        return [
            FlowRun.of(id, name, flow, json.loads(parameters), attempts, failed)
            for id, name, flow, parameters, attempts, failed in connection.execute(_STARTED_RUNS)
        ]


def erase_in_home(ids: Sequence[str]) -> None:
    if not (database := _database()):
        return
    runs = {"runs": json.dumps(ids)}
    with opened(database) as connection:
        # The last events of a run that has just ended would be written after their deletion.
        [(age,)] = connection.execute(_SECONDS_SINCE_LAST_STATE, runs)
        if age is not None and (in_own_server.get() or running_stack()):
            time.sleep(max(0, _SECONDS_UNTIL_STORED - abs(age)))
        connection.execute("BEGIN IMMEDIATE")
        parts = " UNION ".join(
            f"SELECT id FROM {t} WHERE {_OF_RUNS}" for t in ("artifact", "task_run")
        )
        _delete_events(connection, {*ids, *(id for (id,) in connection.execute(parts, runs))})
        for statement in _REMOVALS:
            connection.execute(statement, runs)
        connection.execute("COMMIT")
    compact(database)


def _delete_events(connection: sqlite3.Connection, ids: set[str]) -> None:
    """Delete the events that mention any of these ids."""
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    for table in tables.intersection(_EVENT_TABLES):
        rows = connection.execute(f"SELECT rowid, * FROM {table}")
        found = [row[:1] for row in rows if not ids.isdisjoint(_ID.findall(str(row)))]
        connection.executemany(f"DELETE FROM {table} WHERE rowid = ?", found)


def _database() -> Path | None:
    database = prefect_home() / "prefect.db"
    is_set_up = database.exists() and not database.with_suffix(".unfinished").exists()
    return database if is_set_up else None


def runs_on_server() -> list[FlowRun]:
    """The flow runs that have started on the server that Prefect's settings name."""
    from prefect import get_client

    with reporting_refusal(), get_client(sync_client=True) as client:
        return list(_started_runs(client))


def _started_runs(client: "SyncPrefectClient") -> Iterator[FlowRun]:
    from prefect.client.schemas.filters import FlowRunFilter

    flows: dict[UUID, str] = {}
    started = FlowRunFilter.model_validate({"start_time": {"is_null_": False}})
    for offset in count(0, _PAGE_SIZE):
        page = client.read_flow_runs(flow_run_filter=started, limit=_PAGE_SIZE, offset=offset)
        if not page:
            return
        for run in page:
            if run.flow_id not in flows:
                flows[run.flow_id] = client.read_flow(run.flow_id).name
            failed = run.run_count > 1 or bool(run.state and run.state.is_failed())
            flow = flows[run.flow_id]
            yield FlowRun.of(str(run.id), run.name, flow, run.parameters, run.run_count, failed)


def erase_on_server(ids: Sequence[str]) -> None:
    """The server deletes a run's logs and task runs with it, but not its artifacts."""
    from prefect import get_client
    from prefect.client.schemas.filters import ArtifactFilter
    from prefect.exceptions import ObjectNotFound

    with reporting_refusal(), get_client(sync_client=True) as client:
        for id in filter(_ID.fullmatch, ids):
            own = ArtifactFilter.model_validate({"flow_run_id": {"any_": [id]}})
            while artifacts := client.read_artifacts(artifact_filter=own):
                for artifact in artifacts:
                    client.delete_artifact(artifact.id)
            with suppress(ObjectNotFound):
                client.delete_flow_run(UUID(id))
