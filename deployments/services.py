"""Keeping one server or worker running, and ending it with all that it started."""

import logging
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Self

import psutil  # type: ignore[import-untyped]

from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError
from corpusmill.utils.lifeline import end_child, start_child

logger = logging.getLogger(__name__)

_MOST_RESTARTS = 5
_SECONDS_COUNTED = 600
_SECONDS_FOR_A_SERVER_TO_STOP = 15


def kill_own_descendants() -> None:
    _kill_all(psutil.Process().children(recursive=True))


def _kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        # psutil checks that the id has not passed to another process.
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Service:
    """`python -m module`, for the length of a `with` block. A server gets a `listener`."""

    def __init__(
        self,
        name: str,
        module: str,
        *arguments: str,
        environment: Mapping[str, str],
        listener: socket.socket | None = None,
    ) -> None:
        self.name = name
        self.log_file = home() / "logs" / f"{name}.log"
        self._descriptors = [listener.fileno()] if listener else []
        self._command = [module, *map(str, self._descriptors), *arguments]
        self._environment = environment
        self._restarts: list[float] = []
        self._descendants: list[psutil.Process] = []

    def __enter__(self) -> Self:
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        self.log_file.write_text("")
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def has_ended(self) -> bool:
        if self._process.poll() is not None:
            return True
        # Noted while it lives: once it is gone, nothing says whose they were.
        known = [process for process in self._descendants if process.is_running()]
        self._descendants = list({*known, *psutil.Process(self._process.pid).children(True)})
        return False

    def keep_running(self) -> None:
        if not self.has_ended():
            return
        now = time.monotonic()
        self._restarts = [then for then in self._restarts if now - then < _SECONDS_COUNTED] + [now]
        if len(self._restarts) > _MOST_RESTARTS:
            raise RunError(f"The {self.name} keeps ending. See {self.log_file}.")
        logger.warning("The %s ended and is started again. See %s.", self.name, self.log_file)
        self._stop()
        self._start()

    def _start(self) -> None:
        with self.log_file.open("a") as log:
            self._process = start_child(
                *self._command,
                env=self._environment,
                # Runs can import from here, and Prefect reads settings from here.
                cwd=self.log_file.parent,
                pass_fds=self._descriptors,
                stdout=log,
                stderr=log,
            )

    def _stop(self) -> None:
        self.has_ended()
        # A worker goes at once and first, or it would report its runs as crashed.
        end_child(self._process, _SECONDS_FOR_A_SERVER_TO_STOP if self._descriptors else 0)
        _kill_all(self._descendants)
