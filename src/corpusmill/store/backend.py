"""What a store needs from the disk or the object store that it lies on."""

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
_OUR_NAMES = re.compile(
    rf"(artifacts|used)/[^/]+/{_ID}(/manifest\.json)?|checkpoints/{_ID}(/.+)?|blobs/{_ID}{_ID}"
    rf"|(uploads/|users/user-){_ID}|attempts/(.+-\w{{8}}|(discarded-)?{_ID})"
)


class Item(NamedTuple):
    """Something that is kept or freed as a whole."""

    kind: Literal["artifacts", "checkpoints", "attempts"]
    name: str
    used: float
    contents: Mapping[str, int]
    """The size of each file, under a name that is equal wherever the same storage is shared."""
    manifest: Manifest | None = None


class StorageBackend(ABC):
    """Artifacts go by STEP/KEY, records by their path. All times are by the medium's own clock."""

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
        """Whole or not at all."""

    @abstractmethod
    def remove(self, record: str) -> None: ...

    @abstractmethod
    def records(self, folder: str) -> dict[str, float]:
        """When each was last written."""

    @abstractmethod
    def lock(self, name: str) -> AbstractContextManager[None]: ...

    @abstractmethod
    def is_held(self, name: str, silence: float) -> bool:
        """Where that cannot be seen, a holder is taken for dead after `silence` seconds."""

    @abstractmethod
    def stamp(self, name: str) -> None:
        """Record that an artifact is being used now."""

    @abstractmethod
    def open(self, name: str) -> Artifact:
        """Raises DamagedArtifactError unless it is whole."""

    @abstractmethod
    def commit(self, name: str, sealed: Artifact, *, replace: bool) -> Artifact:
        """Publish a sealed folder, whole or not at all. A loser adopts the winner."""

    @abstractmethod
    def has_checkpoint(self, key_digest: str) -> bool: ...

    @abstractmethod
    def push_checkpoint(self, checkpoint: Artifact) -> None:
        """Make a checkpoint in `Store.checkpoints` known to other machines."""

    @abstractmethod
    def pull_checkpoint(self, checkpoints: Path) -> None:
        """Bring the newest whole one, whichever machine wrote it, into this folder."""

    @abstractmethod
    def drop_checkpoints(self, key_digest: str) -> None:
        """Remove what was pushed."""

    @abstractmethod
    def survey(self) -> list[Item]: ...

    @abstractmethod
    def free(self, items: Sequence[Item], contents: Collection[str]) -> None:
        """Remove `items`, and those of their `contents` that nothing else shares."""

    def find(self, name: str) -> Artifact | None:
        with suppress(DamagedArtifactError):
            return self.open(name)
        return None

    def claim(self, name: str) -> None:
        """Comes before a use. Either a sweep sees our stamp, or we see its flag and wait."""
        self.stamp(name)
        self.wait_for_sweep()

    def wait_for_sweep(self) -> None:
        if self.read(_SWEEPING) is not None:
            with self.lock("gc"):
                self.remove(_SWEEPING)  # A sweep that was killed has left it.

    @contextmanager
    def sweeping(self) -> Iterator[None]:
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


def is_ours(name: str) -> bool:
    """A store may share its folder or bucket with other things, which gc must not touch."""
    return _OUR_NAMES.fullmatch(name) is not None


def say_waiting(lock: str) -> None:
    logger.info("Waiting for another run that is working on %s.", lock)


def manifest_or_none(content: bytes | None, place: object) -> Manifest | None:
    with suppress(DamagedArtifactError):
        return Manifest.parse(content or b"", place)
    return None
