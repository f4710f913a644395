"""The processes that are using a store. gc keeps whatever was used since the oldest began."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from corpusmill.store.backend import StorageBackend, is_store_path
from corpusmill.utils.errors import RunError

GRACE_SECONDS = 600.0


class User(NamedTuple):
    name: str
    since: float


class _Registration:
    """One record and one lock in the store, shared by all threads of this process."""

    def __init__(self, backend: StorageBackend, name: str) -> None:
        self.depth = 0
        self._backend, self._id = backend, f"user-{uuid.uuid4().hex}"
        self._user = User(name, backend.now())
        with ExitStack() as stack:
            stack.callback(backend.remove, f"locks/{self._id}")
            stack.enter_context(backend.lock(self._id))
            backend.write_fields(f"users/{self._id}", **self._user._asdict())
            self._held = stack.pop_all()

    def end(self, linger: bool) -> None:
        # A record that stays behind expires by itself, so this must not fail a finished run.
        with suppress(OSError, RunError), self._held:
            if linger:  # Rewriting the record restarts its grace period.
                self._backend.write_fields(f"users/{self._id}", **self._user._asdict())
            else:
                self._backend.remove(f"users/{self._id}")


_registrations: dict[str, _Registration] = {}
_guard = threading.Lock()


@contextmanager
def registered_user(backend: StorageBackend, name: str, *, linger: bool) -> Iterator[None]:
    """Count as a user during the block, and with `linger` for GRACE_SECONDS after it."""
    with _guard:
        if backend.location not in _registrations:
            _registrations[backend.location] = _Registration(backend, name)
        registration = _registrations[backend.location]
        registration.depth += 1
    try:
        yield
    finally:
        with _guard:
            registration.depth -= 1
            if not registration.depth:
                _registrations.pop(backend.location).end(linger)


def active_users(backend: StorageBackend) -> list[User]:
    """The users that are running or within their grace period. Deletes the others' records."""
    now, users = backend.now(), []
    for record, written in backend.records("users").items():
        if not is_store_path(record):
            continue
        lock = record.removeprefix("users/")
        if written > now - GRACE_SECONDS or backend.is_held(lock, GRACE_SECONDS):
            if fields := backend.read_fields(record):
                users.append(User(fields["name"], fields["since"]))
        else:
            backend.remove(record)
            backend.remove(f"locks/{lock}")
    return users
