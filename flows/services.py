"""Supervises a server or worker process: restarts it, and stops it with all its descendants."""

import logging
import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil  # type: ignore[import-untyped]

from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError
from corpusmill.utils.lifeline import end_child, start_child

logger = logging.getLogger(__name__)

_MAX_RESTARTS = 5
_RESTART_WINDOW_SECONDS = 600
_SERVER_START_SECONDS = 300
_SERVER_STOP_SECONDS = 15


def kill_own_descendants() -> None:
    _kill_all(psutil.Process().children(recursive=True))


def _kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        # psutil checks that the id has not passed to another process.
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Service:
    """Runs `python -m module` during a `with` block. A server inherits the `listener` socket."""

    def __init__(
        self,
        name: str,
        module: str,
        *arguments: str,
        environment: Mapping[str, str],
        listener: socket.socket | None = None,
        log_file: Path | None = None,
    ) -> None:
        self.name = name
        self.log_file = log_file or home() / "logs" / f"{name}.log"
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
        # Note its descendants now, because they cannot be found once it has died.
        known = [process for process in self._descendants if process.is_running()]
        self._descendants = list({*known, *psutil.Process(self._process.pid).children(True)})
        return False

    def wait_until_ready(self, health_url: str, hint: str = "") -> None:
        import httpx

        deadline = time.monotonic() + _SERVER_START_SECONDS
        while time.monotonic() < deadline and not self.has_ended():
            # The socket is already listening, so the request blocks until the server accepts it.
            with suppress(httpx.HTTPError):
                httpx.get(health_url, timeout=2, trust_env=False).raise_for_status()
                return
        raise RunError(f"The {self.name} did not start. See {self.log_file}. {hint}".strip())

    def keep_running(self) -> None:
        if not self.has_ended():
            return
        now = time.monotonic()
        self._restarts = [t for t in self._restarts if now - t < _RESTART_WINDOW_SECONDS] + [now]
        if len(self._restarts) > _MAX_RESTARTS:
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
        # A worker is killed at once and before its runs, or it would report them as crashed.
        end_child(self._process, _SERVER_STOP_SECONDS if self._descriptors else 0)
        _kill_all(self._descendants)
