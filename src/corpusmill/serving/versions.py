"""Which version of an embedding or chat model answers a request that names one in `model`.

A client's index holds the vectors of one version, and the alias may move under it. So a request
can name the version that it wants. One that names none gets the alias's, which its answer names.
"""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field

from starlette.exceptions import HTTPException

from corpusmill.inference.fingerprint import FINGERPRINT_PREFIX
from corpusmill.serving.failures import log_without_message
from corpusmill.serving.following import Follower
from corpusmill.serving.limits import BODIES_IN_QUEUE, Limits
from corpusmill.serving.metrics import Metrics
from corpusmill.serving.model import ServedModel
from corpusmill.serving.source import Source
from corpusmill.tracking.version import NUMBERED
from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 600
"""After so long without a request, a version gives its place to another one."""


@dataclass
class _Held:
    follower: Future[Follower] = field(default_factory=Future)
    last_used: float = field(default_factory=time.monotonic)

    def is_idle(self) -> bool:
        if not self.follower.done():
            return False
        is_erased = self.follower.result().model is None
        return is_erased or time.monotonic() - self.last_used > _IDLE_SECONDS


class Versions:
    """Holds a few versions beside the alias's, all of the one registered model that is served."""

    def __init__(
        self, source: Source, runtime: str | None, limits: Limits, metrics: Metrics
    ) -> None:
        self._source, self._runtime, self._metrics = source, runtime, metrics
        self._name, _, self._alias = source.name.rpartition("@")
        self._most = limits.other_versions
        self._held: dict[int, _Held] = {}
        self._lock = threading.Lock()
        self._waiting_requests = 0

    def current(self) -> ServedModel:
        return _model_of(self._source)

    async def model_for(self, asked: str | None) -> ServedModel:
        """Raises HTTPException if no model may answer. It waits while a version loads."""
        current = self.current()
        if not current.name:
            if asked is not None:
                problem = "`model` is only for embedding and chat models. Leave it out."
                raise HTTPException(422, problem)
            return current
        if current.version is None:
            # A folder has no name, and some clients always send one of OpenAI's.
            names_version = asked and ("@" in asked or asked.startswith(FINGERPRINT_PREFIX))
            if names_version and asked not in (current.name, self._source.name):
                raise HTTPException(404, f"This server has only the version {current.name}.")
            return current
        number = self._number_in(asked)
        if number == current.version or asked in (None, self._name, self._source.name):
            return current
        if _number(self._alias) == current.version:  # The server was started with NAME@3.
            raise HTTPException(404, f"This server has only the version {current.name}.")
        if number is None:
            raise HTTPException(
                404,
                f'This server has no such model. Set `model` to "{current.name}" to stay with '
                f'that version, or to "{self._source.name}" to follow the alias.',
            )
        return await self._other(number, current)

    def names(self) -> list[str]:
        """What `model` can be without a wait. The first follows the alias, if there is one."""
        current = self.current()
        if not current.name:
            raise HTTPException(404, "The served model has no OpenAI endpoint. Use /predict.")
        if current.version is None or _number(self._alias) == current.version:
            return [current.name]
        return [self._source.name, current.name]

    def stop(self) -> None:
        with self._lock:
            loaded = [
                each.follower.result() for each in self._held.values() if each.follower.done()
            ]
        for follower in loaded:
            follower.discard()

    def _number_in(self, asked: str | None) -> int | None:
        name, _, which = (asked or "").rpartition("@")
        return _number(which) if name == self._name else None

    async def _other(self, number: int, current: ServedModel) -> ServedModel:
        future = self._hold(number).follower
        if not future.done() and self._waiting_requests >= BODIES_IN_QUEUE:
            raise HTTPException(429, "That version is loading. Try again.", {"Retry-After": "1"})
        self._waiting_requests += 1
        try:
            model = _model_of(await asyncio.wrap_future(future))
        except InputError as error:
            raise HTTPException(404, str(error)) from None
        except RunError as error:
            raise HTTPException(503, str(error)) from None
        finally:
            self._waiting_requests -= 1
        if (model.gives_vectors, model.chats) != (current.gives_vectors, current.chats):
            kind = "chat" if current.chats else "embedding"
            raise HTTPException(404, f"Version {number} of {self._name} is no {kind} model.")
        return model

    def _hold(self, number: int) -> _Held:
        with self._lock:
            if number not in self._held:
                replaced = self._make_room()
                held = self._held[number] = _Held()
                held.follower.set_running_or_notify_cancel()  # No single request can cancel it.
                arguments = (number, held, replaced)
                threading.Thread(target=self._load, args=arguments, daemon=True).start()
            self._held[number].last_used = time.monotonic()
            return self._held[number]

    def _make_room(self) -> Follower | None:
        """A version that is in use stays, or clients could make the server load without end."""
        if len(self._held) < self._most:
            return None
        idle = [number for number, held in self._held.items() if held.is_idle()]
        if not idle:
            raise HTTPException(
                503,
                f"This server holds at most {self._most} versions beside that of "
                f"{self._source.name}, and has no room for another. Raise --max-other-versions, "
                "or start a server for that version.",
            )
        oldest = min(idle, key=lambda number: self._held[number].last_used)
        return self._held.pop(oldest).follower.result()

    def _load(self, number: int, held: _Held, replaced: Follower | None) -> None:
        try:
            if replaced:
                replaced.discard()
            follower = Follower(f"{self._name}@v{number}", self._runtime, self._metrics)
        except BaseException as error:
            if not isinstance(error, InputError | RunError):
                log_without_message(f"Loading version {number} failed", error)
                error = RunError(f"Version {number} of {self._name} failed to load.")
            with self._lock:
                del self._held[number]
            held.follower.set_exception(error)
        else:
            logger.info("Loaded version %d too, which a client asked for.", number)
            held.follower.set_result(follower)


def _number(which: str) -> int | None:
    return int(found[1]) if (found := NUMBERED.fullmatch(which)) else None


def _model_of(source: Source) -> ServedModel:
    if (model := source.model) is None:
        raise HTTPException(503, " ".join(source.problems()))
    return model
