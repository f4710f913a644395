"""Locks in a bucket. The holder keeps rewriting an object; one that falls silent is taken over."""

import itertools
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context

from corpusmill.store.backend import say_waiting
from corpusmill.store.bucket import Bucket
from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)

LEASE_SECONDS = 30.0
_RENEWALS_IN_A_LEASE = 6


@contextmanager
def lease(bucket: Bucket, name: str) -> Iterator[None]:
    held = _Lease(bucket, name)
    held.acquire()
    try:
        yield
    finally:
        held.release()


class _Lease:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket, self._name, self._object = bucket, name, f"locks/{name}"
        self._holder = uuid.uuid4().hex.encode()
        self._renewals = itertools.count()
        self._interval = LEASE_SECONDS / _RENEWALS_IN_A_LEASE
        self._etag: str | None = None
        self._done = threading.Event()
        # In our context, so that what it logs reaches the log of the run.
        self._renewer = threading.Thread(target=copy_context().run, args=[self._renew], daemon=True)

    def acquire(self) -> None:
        pause, predicted = 0.05, False
        started = unchanged_since = time.monotonic()
        seen, condition = "", {"IfNoneMatch": "*"}
        while not (condition and self._write(condition)):
            time.sleep(pause := min(2 * pause, 1))
            if not predicted and (predicted := time.monotonic() - started > self._interval):
                say_waiting(self._name)
            asked = time.monotonic()
            if (other := self._bucket.get(self._object)) is None:
                condition = {"IfNoneMatch": "*"}
                continue
            # While the server was away the holder could not renew, so it gets its chance first.
            if other.etag != seen or time.monotonic() - asked > self._interval:
                seen, unchanged_since = other.etag, time.monotonic()
            watched = time.monotonic() - unchanged_since > 2 * self._interval
            condition = {"IfMatch": seen} if watched and other.age > LEASE_SECONDS else {}
        self._renewer.start()

    def release(self) -> None:
        self._done.set()
        self._renewer.join()
        with suppress(RunError):  # Then it runs out.
            if self._our_etag():
                self._bucket.delete(self._object)

    def _renew(self) -> None:
        while self._etag and not self._done.wait(self._interval):
            with suppress(RunError, InputError):
                if not self._write({"IfMatch": self._etag}):
                    logger.warning("Another run took us for dead and took over %s.", self._name)

    def _write(self, condition: dict[str, str]) -> bool:
        content = b"%s %d" % (self._holder, next(self._renewals))  # A new ETag each time.
        # If an answer got lost, the repeated request fails on our own write.
        self._etag = self._bucket.put(self._object, content, **condition) or self._our_etag()
        return self._etag is not None

    def _our_etag(self) -> str | None:
        found = self._bucket.get(self._object)
        return found.etag if found and found.content.startswith(self._holder) else None
