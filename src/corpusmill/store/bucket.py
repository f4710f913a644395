"""Requests to an S3 bucket, which wait while the server is away."""

import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import boto3
from boto3.exceptions import RetriesExceededError
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    HTTPClientError,
    IncompleteReadError,
)
from botocore.exceptions import ConnectionError as NoConnectionError

from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

PATIENCE_SECONDS = 300.0
# A server that has never answered is more likely a wrong address than a restart.
FIRST_PATIENCE_SECONDS = 20.0
_AT_ONCE = 16
_BROKEN_OFF = (NoConnectionError, HTTPClientError, IncompleteReadError, RetriesExceededError)
_TRY_AGAIN = (408, 409, 429, 500, 502, 503, 504)


class Stored(NamedTuple):
    content: bytes
    etag: str
    age: float


class Listed(NamedTuple):
    size: int
    written: float


class Bucket:
    """Names are relative to the URL. Endpoint and credentials are boto3's, from the environment."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._name, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._has_answered = False
        self._silent_since: float | None = None
        config = Config(
            retries={"total_max_attempts": 1}, connect_timeout=10, max_pool_connections=4 * _AT_ONCE
        )
        try:
            self._client = boto3.Session().client("s3", config=config)
        except (BotoCoreError, ValueError) as error:
            raise self._unusable(error) from None
        self.now()  # Later on, a missing bucket would look like missing objects.

    def now(self) -> float:
        return _date(self._request("list_objects_v2", Prefix=f"{self._prefix}-", MaxKeys=1))

    def get(self, name: str) -> Stored | None:
        def read() -> Stored:
            found = self._client.get_object(Bucket=self._name, Key=self._prefix + name)
            age = _date(found) - found["LastModified"].timestamp()
            return Stored(found["Body"].read(), found["ETag"], age)

        return self._patiently(read)

    def put(self, name: str, content: bytes, **condition: str) -> str | None:
        """The new ETag, or None if `IfMatch` or `IfNoneMatch` did not hold."""
        done = self._request("put_object", Key=self._prefix + name, Body=content, **condition)
        return str(done["ETag"]) if done else None

    def size(self, name: str) -> int | None:
        found = self._request("head_object", Key=self._prefix + name)
        return int(found["ContentLength"]) if found else None

    def upload(self, file: Path, name: str) -> None:
        def send() -> bool:
            with file.open("rb") as source:
                self._client.upload_fileobj(source, self._name, self._prefix + name)
            return True

        if not self._patiently(send):
            raise RunError(f"{self.url} dropped the upload of {name}.")

    def download(self, name: str, file: Path) -> bool:
        def receive() -> bool:
            with file.open("wb") as target:
                self._client.download_fileobj(self._name, self._prefix + name, target)
            return True

        return bool(self._patiently(receive))

    def delete(self, *names: str) -> None:
        at_once(lambda name: self._request("delete_object", Key=self._prefix + name), names)

    def list(self, folder: str) -> dict[str, Listed]:
        def read() -> dict[str, Listed]:
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._name, Prefix=f"{self._prefix}{folder}/"
            )
            return {
                each["Key"].removeprefix(self._prefix): Listed(
                    each["Size"], each["LastModified"].timestamp()
                )
                for page in pages
                for each in page.get("Contents", ())
                if not each["Key"].endswith("/")
            }

        return self._patiently(read) or {}

    def _request(self, verb: str, **arguments: object) -> Any:
        return self._patiently(lambda: getattr(self._client, verb)(Bucket=self._name, **arguments))

    def _patiently(self, request: Callable[[], Result]) -> Result | None:
        """None if the object is absent or a condition failed.

        boto3's own retries are silent, and each request would begin the wait anew.
        """
        pause = 0.1
        while True:
            try:
                result = request()
            except ClientError as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status in _TRY_AGAIN:
                    self._bear(error)
                elif status in (404, 412) and error.response["Error"]["Code"] != "NoSuchBucket":
                    return self._answered(None)
                else:
                    raise self._unusable(error) from None
            except _BROKEN_OFF as error:
                self._bear(error)
            except BotoCoreError as error:
                raise self._unusable(error) from None
            else:
                return self._answered(result)
            time.sleep(pause := min(2 * pause, 3))

    def _answered(self, result: Result) -> Result:
        self._has_answered, self._silent_since = True, None
        return result

    def _bear(self, error: Exception) -> None:
        patience = PATIENCE_SECONDS if self._has_answered else FIRST_PATIENCE_SECONDS
        if (since := self._silent_since) is None:
            self._silent_since = time.monotonic()
            logger.warning("%s does not answer. Trying for %d seconds.", self.url, patience)
        elif time.monotonic() - since > patience:
            raise RunError(
                f"The store at {self.url} does not answer: {error}\n"
                "Check the server and AWS_ENDPOINT_URL. The finished steps are kept."
            ) from None

    def _unusable(self, error: Exception) -> InputError:
        return InputError(
            f"CORPUSMILL_STORE: cannot use {self.url}: {str(error).rstrip('.')}. Check that the "
            "bucket exists, and AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )


def at_once(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """A request spends its time waiting, so many go together."""
    context = copy_context()  # So that what they log reaches the log of the run.
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(lambda item: context.copy().run(request, item), items))


def _date(response: Any) -> float:
    return parsedate_to_datetime(response["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()
