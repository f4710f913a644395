"""Locks in a bucket. The holder keeps rewriting an object, and loses the lock if it stops."""

import logging
import threading
import time
import uuid
from contextlib import suppress
from contextvars import copy_context

from corpusmill.store.backend import log_waiting
from corpusmill.store.bucket import Bucket
from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)

LEASE_SECONDS = 30.0
_RENEWALS_PER_LEASE = 6


class Lease:
    """A context manager that holds the lock `name`, and renews it in a background thread."""

    def __init__(self, bucket: Bucket, name: str) -> None:
        self._bucket, self._name, self._object = bucket, name, f"locks/{name}"
        self._holder = uuid.uuid4().hex.encode()
        self._interval = LEASE_SECONDS / _RENEWALS_PER_LEASE
        self._etag: str | None = None
        self._done = threading.Event()
        # The context routes the thread's log messages to the run's log.
        self._renewer = threading.Thread(target=copy_context().run, args=[self._renew], daemon=True)

    def __enter__(self) -> None:
        pause, logged = 0.05, False
        started = unchanged_since = time.monotonic()
        last_etag, condition = "", {"IfNoneMatch": "*"}
        # An empty condition means that another run holds the lock, so we only poll.
        while not (condition and self._write(condition)):
            pause = min(2 * pause, 1)
            time.sleep(pause)
            polled = time.monotonic()
            if not logged and polled - started > self._interval:
                log_waiting(self._name)
                logged = True
            if (other := self._bucket.get(self._object)) is None:
                condition = {"IfNoneMatch": "*"}
                continue
            # A slow poll suggests an outage, in which the holder could not renew. Give it time to.
            if other.etag != last_etag or time.monotonic() - polled > self._interval:
                last_etag, unchanged_since = other.etag, time.monotonic()
            stalled = time.monotonic() - unchanged_since > 2 * self._interval
            condition = {"IfMatch": last_etag} if stalled and other.age > LEASE_SECONDS else {}
        self._renewer.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._renewer.join()
        with suppress(RunError):  # If the server is down, the lease expires by itself.
            if self._our_etag():
                self._bucket.delete(self._object)

    def _renew(self) -> None:
        while self._etag and not self._done.wait(self._interval):
            with suppress(RunError, InputError):
                if not self._write({"IfMatch": self._etag}):
                    logger.warning("The lock %s expired, and another run acquired it.", self._name)

    def _write(self, condition: dict[str, str]) -> bool:
        content = b"%s %d" % (self._holder, time.monotonic_ns())  # New content gives a new ETag.
        self._etag = self._bucket.put(self._object, content, **condition) or self._our_etag()
        return self._etag is not None

    def _our_etag(self) -> str | None:
        found = self._bucket.get(self._object)
        return found.etag if found and found.content.startswith(self._holder) else None
