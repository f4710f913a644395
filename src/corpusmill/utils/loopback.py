"""The servers that we start on this machine: serving them, finding them and reaching them."""

import fcntl
import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError

HOST = "127.0.0.1"

_RECORD = "stack.json"
_RECORD_FORMAT = 1


class Addresses(NamedTuple):
    """Where the pages of `corpusmill up` are."""

    prefect: str
    mlflow: str | None
    """None if MLFLOW_TRACKING_URI names another server."""


def running_stack() -> Addresses | None:
    """The addresses of the `corpusmill up` that serves this home, if one is running and ready."""
    try:
        with (home() / _RECORD).open() as record:
            # A record that is not locked has outlived its stack.
            if _lock(record, fcntl.LOCK_SH):
                return None
            content = json.load(record)
    except (FileNotFoundError, ValueError):
        return None
    return Addresses(content["prefect"], content["mlflow"])


@contextmanager
def only_stack() -> Iterator[Callable[[Addresses], None]]:
    """Claims the home for one stack, and gives the function that announces it as ready."""
    home().mkdir(parents=True, exist_ok=True)
    with (home() / _RECORD).open("a") as record:
        deadline = time.monotonic() + 1  # A reader holds the lock for an instant.
        while not _lock(record, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                where = f", at {other.prefect}" if (other := running_stack()) else ""
                raise RunError(f"`corpusmill up` is already running for {home()}{where}.")
            time.sleep(0.05)
        record.truncate(0)

        def announce(addresses: Addresses) -> None:
            json.dump({"format": _RECORD_FORMAT, **addresses._asdict()}, record)
            record.flush()

        yield announce


def no_proxy() -> dict[str, str]:
    """An environment variable to set: a proxy cannot reach this machine's loopback."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if listed and (listed == "*" or HOST in listed.split(",")):
        return {"no_proxy": listed}
    return {"no_proxy": f"{listed},{HOST}" if listed else HOST}


def serve(app: Any) -> None:
    """Serve an ASGI app on the listening socket whose descriptor is the first argument."""
    import uvicorn

    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


def _lock(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
