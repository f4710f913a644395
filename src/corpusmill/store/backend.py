"""The interface between the store and its storage: a local folder or an S3 bucket."""

import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from corpusmill.store.artifact import Artifact, DamagedArtifactError, Manifest

if TYPE_CHECKING:
    from corpusmill.store.cache import Cache

logger = logging.getLogger(__name__)

_RECORD_FORMAT = 1
_SWEEPING = "sweeping"
_ID = "[0-9a-f]{32}"
_STORE_PATHS = re.compile(
    rf"(artifacts|used)/[^/]+/{_ID}(/manifest\.json)?|checkpoints/{_ID}(/.+)?|blobs/{_ID}{_ID}"
    rf"|(uploads/|users/user-){_ID}|attempts/(.+-\w{{8}}|(discarded-)?{_ID})"
)


class Item(NamedTuple):
    """A unit that gc keeps or deletes as a whole. An attempt is an uncommitted build."""

    kind: Literal["artifacts", "checkpoints", "attempts"]
    name: str
    used: float
    """When it was last written or used."""
    contents: Mapping[str, int]
    """The size of each file by inode or object name, so that shared files count once."""
    manifest: Manifest | None = None


class StorageBackend(ABC):
    """Holds artifacts, named STEP/KEY, and records: small files, named by their relative path.

    All times come from the storage's clock, which may differ from this machine's.
    """

    location: str
    root: Path
    """The folder on this machine in which artifacts are built and read."""
    cache: "Cache | None" = None

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def read(self, record: str) -> bytes | None: ...

    @abstractmethod
    def write(self, record: str, content: bytes) -> None:
        """Write a record atomically."""

    @abstractmethod
    def remove(self, record: str) -> None: ...

    @abstractmethod
    def records(self, folder: str) -> dict[str, float]:
        """The modification time of each record in a folder."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def is_held(self, name: str, expiry: float) -> bool:
        """Whether a lock is held. One on S3 expires `expiry` seconds after its last renewal."""

    @abstractmethod
    def touch(self, name: str) -> None:
        """Record that an artifact is being used now."""

    @abstractmethod
    def open(self, name: str) -> Artifact:
        """Raises DamagedArtifactError if a file is missing or changed."""

    @abstractmethod
    def commit(self, name: str, sealed: Artifact, *, replace: bool) -> Artifact:
        """Commit atomically. If another process committed first, return its artifact."""

    @abstractmethod
    def has_checkpoint(self, key_digest: str) -> bool: ...

    def push_checkpoint(self, checkpoint: Artifact) -> None:
        """Upload a checkpoint. This and the next two do nothing for a local store."""

    def pull_checkpoint(self, checkpoints: Path) -> None:
        """Download the newest complete checkpoint into this folder."""

    def drop_checkpoints(self, key_digest: str) -> None:
        """Delete the uploaded checkpoints."""

    @abstractmethod
    def list_items(self) -> list[Item]: ...

    @abstractmethod
    def free(self, items: Sequence[Item], contents: Collection[str]) -> None:
        """Delete `items`. `contents` names those of their files that no kept item also has."""

    def find(self, name: str) -> Artifact | None:
        with suppress(DamagedArtifactError):
            return self.open(name)
        return None

    def mark_in_use(self, name: str) -> None:
        """Mark the artifact as in use, then wait for any running gc, so gc cannot delete it."""
        self.touch(name)
        if self.read(_SWEEPING) is not None:
            with self.lock("gc"):
                self.remove(_SWEEPING)  # A gc that was killed leaves its flag behind.

    @contextmanager
    def sweeping(self) -> Iterator[None]:
        """Hold the gc lock, and set the flag that makes `mark_in_use` wait."""
        with self.lock("gc"):
            self.write(_SWEEPING, b"")
            try:
                yield
            finally:
                self.remove(_SWEEPING)

    def read_fields(self, record: str) -> dict[str, Any] | None:
        with suppress(ValueError, KeyError, TypeError):
            fields = json.loads(self.read(record) or b"")
            if fields["format"] == _RECORD_FORMAT:
                return dict(fields)
        return None

    def write_fields(self, record: str, **fields: object) -> None:
        self.write(record, json.dumps({"format": _RECORD_FORMAT, **fields}).encode())


def is_store_path(name: str) -> bool:
    """A store may share its folder or bucket with other things, which gc must not touch."""
    return _STORE_PATHS.fullmatch(name) is not None


def log_waiting(lock: str) -> None:
    logger.info("Waiting for another run that is working on %s.", lock)


def manifest_or_none(content: bytes | None, location: object) -> Manifest | None:
    with suppress(DamagedArtifactError):
        return Manifest.parse(content or b"", location)
    return None
