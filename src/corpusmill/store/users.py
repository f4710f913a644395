"""Who is at work in a store, and since when. All that was used since then must stay."""

import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from corpusmill.store.backend import StorageBackend, is_ours
from corpusmill.utils.errors import RunError

GRACE_SECONDS = 600.0


class User(NamedTuple):
    name: str
    since: float


class _Presence:
    """One record for all the threads of this process."""

    def __init__(self, backend: StorageBackend, name: str) -> None:
        self._backend, self._id = backend, f"user-{uuid.uuid4().hex}"
        self._user = User(name, backend.now())
        with ExitStack() as stack:
            stack.callback(backend.remove, f"locks/{self._id}")
            stack.enter_context(backend.lock(self._id))
            self._write()
            self._held = stack.pop_all()

    def end(self, linger: bool) -> None:
        # A record that stays behind expires by itself, so this must not fail a finished run.
        with suppress(OSError, RunError), self._held:
            if linger:
                self._write()
            else:
                self._backend.remove(f"users/{self._id}")

    def _write(self) -> None:
        self._backend.write_fields(f"users/{self._id}", **self._user._asdict())


_presences: dict[str, _Presence] = {}
_depths: Counter[str] = Counter()
_guard = threading.Lock()


@contextmanager
def using(backend: StorageBackend, name: str, *, linger: bool) -> Iterator[None]:
    """With `linger`, we count as a user for the grace period after the outermost block too."""
    place = backend.location
    with _guard:
        if not _depths[place]:
            _presences[place] = _Presence(backend, name)
        _depths[place] += 1
    try:
        yield
    finally:
        with _guard:
            _depths[place] -= 1
            if not _depths[place]:
                _presences.pop(place).end(linger)


def present_users(backend: StorageBackend) -> list[User]:
    """Also clears away the records of those that are gone."""
    now, users = backend.now(), []
    for record, written in backend.records("users").items():
        if not is_ours(record):
            continue
        lock = record.removeprefix("users/")
        if written > now - GRACE_SECONDS or backend.is_held(lock, GRACE_SECONDS):
            if fields := backend.read_fields(record):
                users.append(User(fields["name"], fields["since"]))
        else:
            backend.remove(record)
            backend.remove(f"locks/{lock}")
    return users
