"""A thin S3 client for the store. Requests are retried while the server is down."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import boto3
from boto3.exceptions import RetriesExceededError
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, HTTPClientError, IncompleteReadError
from botocore.exceptions import ConnectionError as NoConnectionError

from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

OUTAGE_SECONDS = 300.0
# A server that has never answered is more likely a wrong address than a restart.
FIRST_CONTACT_SECONDS = 20.0
_POLL_SECONDS = 2.0
_THREADS = 16
_MAX_KEYS_PER_DELETE = 1000
_NETWORK_ERRORS = (NoConnectionError, HTTPClientError, IncompleteReadError, RetriesExceededError)


class S3Object(NamedTuple):
    content: bytes
    etag: str
    age: float


class ObjectInfo(NamedTuple):
    size: int
    modified: float


class Bucket:
    """Names are relative to the URL. boto3 reads endpoint and credentials from the environment."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._max_wait = FIRST_CONTACT_SECONDS
        self._outage_start: float | None = None
        config = Config(
            retries={"mode": "standard"}, connect_timeout=10, max_pool_connections=4 * _THREADS
        )
        try:
            self._client = boto3.Session().client("s3", config=config)
        except (BotoCoreError, ValueError) as error:
            raise self._configuration_error(error) from None
        self._client.meta.events.register_last("needs-retry.s3", self._retry_during_outage)
        self.now()  # Fail here on a missing bucket, which later would look like missing objects.

    def now(self) -> float:
        """The server's time."""
        return _date(self._request("list_objects_v2", Prefix=f"{self._prefix}-", MaxKeys=1))

    def get(self, name: str) -> S3Object | None:
        with self._translating_errors():
            found = self._client.get_object(Bucket=self._name, Key=self._prefix + name)
            age = _date(found) - found["LastModified"].timestamp()
            return S3Object(found["Body"].read(), found["ETag"], age)
        return None

    def put(self, name: str, content: bytes, **condition: str) -> str | None:
        """Return the new ETag, or None if `IfMatch` or `IfNoneMatch` did not hold.

        If a response is lost, the retry fails its condition on our own first write. So after
        None, a caller must read the object to see who wrote it.
        """
        done = self._request("put_object", Key=self._prefix + name, Body=content, **condition)
        return str(done["ETag"]) if done else None

    def size(self, name: str) -> int | None:
        found = self._request("head_object", Key=self._prefix + name)
        return int(found["ContentLength"]) if found else None

    def upload(self, file: Path, name: str) -> None:
        with self._translating_errors(), file.open("rb") as source:
            self._client.upload_fileobj(source, self._name, self._prefix + name)
            return
        raise RunError(f"{self.url} dropped the upload of {name}.")

    def download(self, name: str, file: Path) -> bool:
        """Return False if there is no such object."""
        with self._translating_errors(), file.open("wb") as target:
            self._client.download_fileobj(self._name, self._prefix + name, target)
            return True
        return False

    def delete(self, *names: str) -> None:
        keys = [{"Key": self._prefix + name} for name in names]
        for start in range(0, len(keys), _MAX_KEYS_PER_DELETE):
            batch = {"Objects": keys[start : start + _MAX_KEYS_PER_DELETE], "Quiet": True}
            # The request succeeds even if single objects could not be deleted.
            for failure in self._request("delete_objects", Delete=batch).get("Errors", ()):
                problem = f"cannot delete {failure['Key']} ({failure['Code']})"
                if failure["Code"] == "AccessDenied":
                    raise self._configuration_error(problem)
                raise RunError(f"{self.url}: {problem}.")

    def list(self, folder: str) -> dict[str, ObjectInfo]:
        found = {}
        paginator = self._client.get_paginator("list_objects_v2")
        with self._translating_errors():
            for page in paginator.paginate(Bucket=self._name, Prefix=f"{self._prefix}{folder}/"):
                for each in page.get("Contents", ()):
                    if not each["Key"].endswith("/"):
                        info = ObjectInfo(each["Size"], each["LastModified"].timestamp())
                        found[each["Key"].removeprefix(self._prefix)] = info
        return found

    def _request(self, operation: str, **arguments: object) -> Any:
        with self._translating_errors():
            return getattr(self._client, operation)(Bucket=self._name, **arguments)
        return None

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Suppress "not found" and "precondition failed", and raise our errors for the rest."""
        try:
            yield
        except (ClientError, BotoCoreError, RetriesExceededError) as error:
            response = error.response if isinstance(error, ClientError) else None
            if _is_transient(response, error):
                raise RunError(
                    f"The store at {self.url} does not answer: {error}\n"
                    "Check the server and AWS_ENDPOINT_URL. The finished steps are kept."
                ) from None
            if not response or _status(response) not in (404, 412) or "NoSuchBucket" in str(error):
                raise self._configuration_error(error) from None

    def _retry_during_outage(
        self, response: Any, caught_exception: Exception | None, attempts: int, **_: object
    ) -> float | None:
        """botocore calls this after every attempt, for the seconds until a retry or None.

        Its own retries end within seconds, which a restart of the server outlasts. All requests
        share one deadline, so that each does not wait for the full time again.
        """
        if not _is_transient(response and response[1], caught_exception):
            self._max_wait, self._outage_start = OUTAGE_SECONDS, None
            return None
        if (start := self._outage_start) is None:
            start = self._outage_start = time.monotonic()
            logger.warning("%s does not answer. Trying for %d seconds.", self.url, self._max_wait)
        waited = max(time.monotonic() - start, attempts * _POLL_SECONDS)
        return _POLL_SECONDS if waited < self._max_wait else None

    def _configuration_error(self, error: object) -> InputError:
        return InputError(
            f"CORPUSMILL_STORE: cannot use {self.url}: {str(error).rstrip('.')}. Check that the "
            "bucket exists, and AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def map_in_threads(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    context = copy_context()  # The context routes log messages to the run's log.
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(lambda item: context.copy().run(request, item), items))


def _is_transient(response: Any, error: Exception | None) -> bool:
    if not response:
        return isinstance(error, _NETWORK_ERRORS)
    timed_out = response.get("Error", {}).get("Code") == "RequestTimeout"  # Its status is 400.
    return timed_out or _status(response) in (408, 409, 429, 500, 502, 503, 504)


def _status(response: Any) -> int:
    return int(response["ResponseMetadata"]["HTTPStatusCode"])


def _date(response: Any) -> float:
    return parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
