"""Tells whether the process of a flow run that began in this home is still alive.

Each such run has a file in `CORPUSMILL_HOME/running`. Its process holds a lock on the file, which
the system releases however the process ends. A deployed run has none, as its worker watches it.
"""

import fcntl
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import IO
from uuid import UUID

from prefect import get_client
from prefect.context import FlowRunContext

from corpusmill.utils.environment import home

HOST_LABEL = "corpusmill.host"
"""On every flow run that has such a file, in this home or in another."""

_SECONDS_KEPT = 30 * 24 * 3600

# Open until the process ends, because Prefect stores a run's last state after the flow returns.
_held: dict[Path, IO[bytes]] = {}


def mark_alive() -> None:
    """Lock the file of the current flow run, if that runs in this process."""
    context = FlowRunContext.get()
    if not context or context.detached or not context.flow_run or context.flow_run.deployment_id:
        return
    path = _path(context.flow_run.id)
    if path in _held:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # It gets its name only once it is locked, so that it never looks like a dead run's.
    unnamed = path.with_suffix(".new")
    _held[path] = unnamed.open("wb")
    fcntl.flock(_held[path], fcntl.LOCK_EX)
    unnamed.replace(path)
    with get_client(sync_client=True) as client:
        client.update_flow_run_labels(context.flow_run.id, {HOST_LABEL: socket.gethostname()})


def marked_runs() -> dict[UUID, bool]:
    """For each flow run that has a file, whether its process is alive."""
    found = {}
    for path in (home() / "running").glob("*.lock"):
        with suppress(FileNotFoundError, ValueError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                found[UUID(path.stem)] = False
            except BlockingIOError:
                found[UUID(path.stem)] = True
    return found


def forget(flow_run_id: UUID) -> None:
    """Remove the file of a run that has ended."""
    path = _path(flow_run_id)
    path.unlink(missing_ok=True)
    if file := _held.pop(path, None):
        file.close()


def forget_if_old(flow_run_id: UUID) -> None:
    """A dead run of another Prefect server waits for a command that uses that server."""
    with suppress(FileNotFoundError):
        if _path(flow_run_id).stat().st_mtime < time.time() - _SECONDS_KEPT:
            forget(flow_run_id)


def _path(flow_run_id: UUID) -> Path:
    return home() / "running" / f"{flow_run_id}.lock"
