"""Helpers to run and find the local Prefect and MLflow servers (the "stack")."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError

HOST = "127.0.0.1"

_RECORD = "stack.json"


class Addresses(NamedTuple):
    """The URLs of the servers that `corpusmill up` runs."""

    prefect: str
    mlflow: str | None
    """None if MLFLOW_TRACKING_URI names another server."""


def running_stack() -> Addresses | None:
    """The addresses of the `corpusmill up` that serves this home, if one is running and ready."""
    if not (home() / _RECORD).exists():
        return None
    with _guard(), suppress(Timeout), _stack_lock():
        return None  # The lock was free, so the record is from a stack that has ended.
    return _read_addresses()


def stack_server(url: str) -> str | None:
    """The address of the running stack's server that `url` names, if any. Only such a server is
    sent the password, and only at this address: `localhost` may lead to another program on ::1."""
    address = plain_address(url)
    if not address.startswith(f"http://{HOST}:"):
        return None
    return address if address in (running_stack() or ()) else None


def plain_address(url: str) -> str:
    """A server's URL as `Addresses` would spell it."""
    address = url.rstrip("/").removesuffix("/api")
    return address.replace("http://localhost:", f"http://{HOST}:")


@contextmanager
def lock_stack() -> Iterator[Callable[[Addresses], object]]:
    """Lock the home folder for one stack. Yields the function that announces it as ready."""
    record = home() / _RECORD
    with ExitStack() as held:
        with _guard():
            try:
                held.enter_context(_stack_lock())
            except Timeout:
                where = f", at {other.prefect}" if (other := _read_addresses()) else ""
                raise RunError(f"`corpusmill up` is already running for {home()}{where}.") from None
            record.unlink(missing_ok=True)
        yield lambda addresses: record.write_text(json.dumps({"format": 1, **addresses._asdict()}))


def no_proxy() -> dict[str, str]:
    """The `no_proxy` variable with our host added, because a proxy cannot reach loopback."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if listed and (listed == "*" or HOST in listed.split(",")):
        return {"no_proxy": listed}
    return {"no_proxy": f"{listed},{HOST}" if listed else HOST}


def _stack_lock() -> BaseFileLock:
    """Held for as long as a stack runs."""
    return FileLock(home() / "stack.lock", timeout=0)


def _guard() -> BaseFileLock:
    """Held while trying `_stack_lock`, so that another process's try never looks like a stack."""
    return FileLock(home() / "stack-guard.lock")


def _read_addresses() -> Addresses | None:
    with suppress(FileNotFoundError, ValueError):  # The stack is still starting.
        content = json.loads((home() / _RECORD).read_text())
        return Addresses(content["prefect"], content["mlflow"])
    return None
