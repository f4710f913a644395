"""Serving NAME@ALIAS or NAME@3, whatever happens to it in the registry."""

import ctypes
import logging
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from corpusmill.models.memory import free_unused_memory
from corpusmill.serving.downloads import Downloads, Served, Target
from corpusmill.serving.metrics import Metrics
from corpusmill.serving.model import ServedModel, usable_runtime
from corpusmill.serving.source import Source
from corpusmill.store import Store
from corpusmill.tracking.fetching import look_up
from corpusmill.tracking.reachability import unreachable_error
from corpusmill.tracking.stored_exports import check_has_files
from corpusmill.tracking.version import Version, erased_version_error
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_FIRST_RETRY_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 60.0
_OVERDUE_SECONDS = 10.0
_SECONDS_TO_STOP = 5.0


class _FailedLoad(NamedTuple):
    target: Target
    message: str
    at: float
    pause: float
    """The seconds until the next attempt."""


class Follower(Source):
    """Asks the registry every second, and replaces the model once the next one has answered."""

    def __init__(self, reference: str, runtime: str | None, metrics: Metrics) -> None:
        super().__init__(reference, None)
        self._model_name = reference.rpartition("@")[0]
        self._runtime = runtime
        self._metrics = metrics
        self._store = Store.from_environment()
        self._downloads = Downloads(reference, runtime, self._store)
        self._served: Served | None = None
        self._failed: _FailedLoad | None = None
        self._problem: str | None = None
        self._erased: str | None = None
        self._asking_since: float | None = None
        self._retired: list[weakref.ref[ServedModel]] = []
        self._stopping = threading.Event()
        self._start()
        self._thread = threading.Thread(target=self._follow, name="follower", daemon=True)
        self._thread.start()

    def problems(self) -> list[str]:
        problem, since = self._problem, self._asking_since
        if since and time.monotonic() - since > _OVERDUE_SECONDS:
            problem = str(unreachable_error())
        return list(dict.fromkeys(filter(None, (self._erased, problem))))

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(_SECONDS_TO_STOP)

    def discard(self) -> None:
        """Stop, and keep nothing: nobody would learn any more that the version was erased."""
        self.stop()
        self._replace(None, None)
        self._downloads.clear()
        self._free_retired()

    def _start(self) -> None:
        """Load the wanted version. If that fails, go on with the one that was served last."""
        try:
            wanted = self._look_up(self.name)
            check_has_files(self._model_name, wanted)
        except InputError:
            self._downloads.clear()
            raise
        except RunError as error:
            self._resume(error)
            return
        try:
            self._switch(wanted, self._target_for(wanted))
        except InputError as error:
            self._resume(error)
        except Exception as error:
            self._resume(RunError(self._load_failure(wanted, error)))

    def _resume(self, error: Exception) -> None:
        self._served = self._downloads.last_served()
        self._stop_if_erased()
        if self._served:
            with suppress(Exception):
                number = self._served.target.version
                self.model = ServedModel(self._served.folder, number, self._model_name)
        if self.model is None:
            raise error
        self._report(_describe(error))

    def _follow(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            try:
                self._free_retired()
                self._check()
            except BaseException as error:  # Whatever it is, the next check may succeed.
                self._report(_describe(error))
            else:
                self._report(self._failed.message if self._failed else None)

    def _check(self) -> None:
        try:
            wanted = self._look_up(self.name)
            check_has_files(self._model_name, wanted)
            target = self._target_for(wanted)
        except InputError:
            self._stop_if_erased()
            raise
        if self._serves(target) and self._can_restart():
            self._failed = None
            return
        self._stop_if_erased()
        failed = self._failed if self._failed and self._failed.target == target else None
        if failed and time.monotonic() < failed.at + failed.pause:
            return
        try:
            self._switch(wanted, target)
        except Exception as error:
            pause = (
                min(2 * failed.pause, _LONGEST_RETRY_SECONDS) if failed else _FIRST_RETRY_SECONDS
            )
            message = self._load_failure(wanted, error)
            self._failed = _FailedLoad(target, message, time.monotonic(), pause)
        else:
            self._failed = None

    def _serves(self, target: Target) -> bool:
        return self._served is not None and self._served.target == target

    def _can_restart(self) -> bool:
        """Without MLflow, it takes the files and their record. gc or `forget` may delete them."""
        return bool(self._served and self._served.folder.is_dir() and self._downloads.last_served())

    def _look_up(self, reference: str) -> Version:
        self._asking_since = time.monotonic()
        try:
            return look_up(reference, self._store)
        finally:
            self._asking_since = None

    def _target_for(self, version: Version) -> Target:
        described = f"Version {version.number} of {self._model_name}"
        runtime = usable_runtime(described, version.runtimes, self._runtime)
        digest = version.formats.get(runtime) or str(version.digest)
        return Target(version=version.number, runtime=runtime, digest=digest)

    def _switch(self, version: Version, target: Target) -> None:
        self.loading = version.number
        try:
            with self._downloads.switching():
                is_outdated = partial(self._is_outdated, version)
                folder = self._downloads.fetch(version, target, give_up=is_outdated)
                if folder is None:
                    return
                model = ServedModel(folder, version.number, self._model_name)
                if is_outdated():
                    self._retired.append(weakref.ref(model))
                    return
                served = Served(target=target, folder=folder)
                self._downloads.remember(served)
                if (self.model or self._erased) and not self._serves(target):
                    logger.info("Switched to version %d, on %s.", version.number, model.runtime)
                self._replace(model, served)
                self._erased = None
        finally:
            self.loading = None

    def _is_outdated(self, version: Version) -> bool:
        """A version that was rolled back while it loaded must not replace the served one."""
        try:
            return bool(self.model) and self._look_up(self.name).number != version.number
        except (InputError, RunError) as error:
            self._report(_describe(error))
            return False

    def _replace(self, model: ServedModel | None, served: Served | None) -> None:
        if self.model:
            self._retired.append(weakref.ref(self.model))
        self.model, self._served = model, served

    def _stop_if_erased(self) -> None:
        """`forget` spares a version that has an alias, but the served one may have none."""
        if not self._served:
            return
        try:
            version = self._look_up(f"{self._model_name}@v{self._served.target.version}")
        except (InputError, RunError):
            return
        if version.erased:
            self._erased = str(erased_version_error(self._model_name, version))
            logger.warning("No longer serving version %d: it was erased.", version.number)
            self._replace(None, None)
            self._downloads.clear()

    def _load_failure(self, version: Version, error: Exception) -> str:
        self._metrics.load_failures.inc()
        return f"Version {version.number} of {self._model_name} failed to load: {_describe(error)}"

    def _report(self, problem: str | None) -> None:
        if problem and problem != self._problem:
            serving = f" Serving version {self.model.version}." if self.model else ""
            logger.warning("%s%s", problem, serving)
        elif self._problem and not problem:
            logger.info("Following %s again.", self.name)
        self._problem = problem

    def _free_retired(self) -> None:
        """An old model stays in memory until the last request that began with it has ended."""
        if not self._retired:
            return
        self._retired = [model for model in self._retired if model() is not None]
        free_unused_memory()
        with suppress(AttributeError):  # Only glibc has it, and keeps freed memory without it.
            ctypes.CDLL(None).malloc_trim(0)


def _describe(error: BaseException) -> str:
    """Loading and the registry see no request, so the message holds no user's text."""
    is_ours = isinstance(error, InputError | RunError)
    text = str(error) if is_ours else f"{type(error).__name__}: {error}"
    return redact(text).partition("\n")[0]
