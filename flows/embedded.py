"""Chooses a Prefect server. If there is none, starts an embedded one for the length of a run.

Prefect's own temporary server would stop before it has stored the last task runs.
"""

import logging
import os
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from corpusmill.flows.refusals import reporting_refusal
from corpusmill.flows.services import Service
from corpusmill.utils.databases import database_setup_lock
from corpusmill.utils.environment import home
from corpusmill.utils.login import stack_login
from corpusmill.utils.loopback import HOST, no_proxy, running_stack, stack_server

logger = logging.getLogger(__name__)

_SECONDS_TO_RECORD = 60

in_own_server: ContextVar[bool] = ContextVar("in_own_server", default=False)
"""Whether Prefect calls go to this home's database, through `up` or an embedded server."""


def prefect_home() -> Path:
    return home() / "prefect"


@contextmanager
def prefect_server(*, meanwhile: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Run the flows inside on the configured Prefect server, else `up`'s, else an embedded one.

    `meanwhile` is called while an embedded server starts.
    """
    if existing := _existing_server():
        with existing, reporting_refusal():
            yield
        return
    password = f"corpusmill:{secrets.token_hex(16)}"
    with ExitStack() as stack:
        with database_setup_lock(prefect_home() / "prefect.db"):
            # Bound here and inherited, so that no other program can take the port in between.
            with socket.create_server((HOST, 0)) as listener:
                url = f"http://{HOST}:{listener.getsockname()[1]}/api"
                server = stack.enter_context(_embedded_server(listener, password))
            meanwhile()
            hint = f"Removing {prefect_home()} loses only the list of past runs."
            server.wait_until_ready(f"{url}/health", hint)
        from corpusmill.tasks.abandoned import close_for_embedded_server
        from corpusmill.tasks.execution import started_task_runs

        started_task_runs.clear()  # Any that are left ran against another server.
        settings = {"api.auth_string": password, "server.ui.enabled": False, "ui_url": ""}
        stack.enter_context(_using_server(url, settings))
        stack.callback(_wait_until_recorded)
        close_for_embedded_server()
        yield


def ui_of(address: str) -> str:
    """Where links to `up`'s Prefect lead. Without this path they would open its old pages."""
    return f"{address}/v2"


def using_stack(address: str, ui_url: str | None = None) -> AbstractContextManager[None]:
    """Send the Prefect calls inside this block to `up`'s server, with its password."""
    settings = {"api.auth_string": stack_login().auth_string, "ui_url": ui_url or ui_of(address)}
    return _using_server(f"{address}/api", settings)


@contextmanager
def _using_server(api_url: str, settings: dict[Any, Any]) -> Iterator[None]:
    """Send the Prefect calls inside this block to a local server, bypassing any proxy."""
    from prefect.settings import temporary_settings

    before = os.environ.get("no_proxy")
    os.environ.update(no_proxy())
    token = in_own_server.set(True)
    try:
        with temporary_settings({"api.url": api_url, **settings}):
            yield
    finally:
        in_own_server.reset(token)
        del os.environ["no_proxy"]
        if before is not None:
            os.environ["no_proxy"] = before


def own_prefect_environment() -> dict[str, str]:
    """The environment without the user's Prefect settings, which could name another database."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    return inherited | {
        "PREFECT_HOME": str(prefect_home()),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        # On disk, so that the next server knows which runs hold a deployment's slot.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
    }


def has_other_server() -> bool:
    """Whether Prefect's settings name a server that does not use this home's database."""
    configured = _configured_url()
    return bool(configured and not in_own_server.get() and not stack_server(configured))


def _existing_server() -> AbstractContextManager[None] | None:
    """A block in which Prefect calls go to the configured server, else to `up`'s, if any."""
    if configured := _configured_url():
        own = stack_server(configured)
        return using_stack(own, os.environ.get("PREFECT_UI_URL")) if own else nullcontext()
    addresses = running_stack()
    return using_stack(addresses.prefect) if addresses else None


def _configured_url() -> str | None:
    if "prefect.context" not in sys.modules:
        return os.environ.get("PREFECT_API_URL")
    # A program that has imported Prefect itself may have chosen a server by a profile or a context.
    from prefect.settings import get_current_settings

    return get_current_settings().api.url or os.environ.get("PREFECT_API_URL")


def _embedded_server(listener: socket.socket, password: str) -> Service:
    environment = own_prefect_environment() | {
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    return Service(
        "embedded Prefect server",
        "corpusmill.flows.server",
        "--embedded",
        environment=environment,
        listener=listener,
        log_file=prefect_home() / "embedded.log",
    )


def _wait_until_recorded() -> None:
    """Wait until the server has stored each task's final state, which arrives asynchronously."""
    from prefect.client.orchestration import get_client
    from prefect.events.worker import EventsWorker
    from prefect.exceptions import ObjectNotFound
    from prefect.logging.handlers import APILogWorker

    from corpusmill.tasks.execution import started_task_runs

    APILogWorker.drain_all(timeout=_SECONDS_TO_RECORD)
    EventsWorker.drain_all(timeout=_SECONDS_TO_RECORD)
    deadline = time.monotonic() + _SECONDS_TO_RECORD
    with get_client(sync_client=True) as client:
        while started_task_runs and time.monotonic() < deadline:
            task_run = next(iter(started_task_runs))
            try:
                state = client.read_task_run(task_run).state
            except ObjectNotFound:
                state = None
            if state and state.is_final():
                started_task_runs.remove(task_run)
            else:
                time.sleep(0.05)
    if started_task_runs:
        logger.warning("Prefect has not recorded the end of %d tasks.", len(started_task_runs))
