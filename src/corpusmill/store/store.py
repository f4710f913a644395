"""Finding, building and committing artifacts, on any storage backend."""

import os
import re
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from corpusmill.store.artifact import Artifact
from corpusmill.store.backend import StorageBackend
from corpusmill.store.disk import Disk
from corpusmill.store.disk_full import reporting_full_disk
from corpusmill.store.key import Key
from corpusmill.store.users import registered_user
from corpusmill.utils.digests import digest_json
from corpusmill.utils.environment import home
from corpusmill.utils.errors import InputError, require_extra

Build = Callable[[Path], object]
"""Fills an empty folder."""


class Store:
    def __init__(self, location: Path | str) -> None:
        self.backend = _backend(str(location))
        self.root = self.backend.root

    @classmethod
    def from_environment(cls) -> Self:
        return cls(os.environ.get("CORPUSMILL_STORE") or home() / "store")

    @contextmanager
    def in_use(self, name: str = "a run", *, linger: bool = False) -> Iterator[None]:
        """Protect a run's artifacts from `corpusmill gc`, which reports the run as `name`.

        While the block lasts, gc keeps whatever any process on any machine has used since it
        began, so a run's other workers need no block of their own. Blocks may nest. With `linger`,
        as in `ensure` and `attempt`, the protection lasts ten minutes past the outermost block.
        """
        with reporting_full_disk(self.root), ExitStack() as stack:
            for backend in filter(None, (self.backend, self.backend.cache)):
                stack.enter_context(registered_user(backend, name, linger=linger))
            yield

    def folder(self, key: Key) -> Path:
        """The `path` of the artifact under `key`, whether or not there is one."""
        return self.root / "artifacts" / key.name

    def checkpoints(self, key: Key) -> Path:
        """This machine's folder for unfinished work on `key`: see `training.checkpoints`."""
        return self.root / "checkpoints" / (key.checkpoint_keys or [key])[0].digest

    def has_checkpoint(self, key: Key) -> bool:
        """Whether work on `key` would resume from a checkpoint, on any machine."""
        keys = key.checkpoint_keys or [key]
        return any(self.backend.has_checkpoint(each.digest) for each in keys)

    def find(self, key: Key) -> Artifact | None:
        """The artifact under `key`. One whose files are missing or damaged is a miss."""
        return self.find_by_digest(key.step, key.digest)

    def find_by_digest(self, step: str, key_digest: str) -> Artifact | None:
        name = f"{step}/{key_digest}"
        self.backend.mark_in_use(name)
        return self.backend.find(name)

    def open(self, path: str) -> Artifact:
        """Open an artifact by its `path`, which may come from another machine with this store."""
        self.backend.mark_in_use(name := "/".join(Path(path).parts[-2:]))
        return self.backend.open(name)

    def ensure(
        self, key: Key, build: Build, *, force: bool = False, sub_artifacts: Collection[str] = ()
    ) -> tuple[Artifact, bool]:
        """Return the artifact under `key`, building it if needed, and whether it was built.

        gc keeps those named in `sub_artifacts` as long as this one. `build` may add to them.
        """
        with self._protected():
            if (found := self.find(key)) and not force:
                return found, False
            with self.lock(name := _lock_name(key)):
                if not force and (found := self.find(key)):
                    return found, False
                # We hold the lock, so these are left over from a process that died.
                for attempt in self.root.glob(f"attempts/{name}-*"):
                    shutil.rmtree(attempt, ignore_errors=True)
                return self._build(key, build, force, sub_artifacts), True

    def ensure_sub_artifact(
        self, key: Key, build: Build, *, force: bool = False, sub_artifacts: Collection[str] = ()
    ) -> Artifact:
        """`ensure` without a lock, for small results within a step such as one shard's."""
        with self._protected():
            found = self.find(key)
            return found if found and not force else self._build(key, build, force, sub_artifacts)

    @contextmanager
    def attempt(self, name: str) -> Iterator[Path]:
        """An empty folder on the store's file system, removed unless it gets committed."""
        with self._protected():
            # Not tempfile's, whose mode would keep a teammate's gc from freeing a killed attempt.
            attempt = self.root / "attempts" / f"{name}-{secrets.token_hex(4)}"
            attempt.mkdir(parents=True)
            try:
                # The check for a full disk must come before the cleanup, which frees space.
                with reporting_full_disk(self.root):
                    (attempt / "output").mkdir()
                    yield attempt / "output"
            finally:
                shutil.rmtree(attempt, ignore_errors=True)

    def commit(
        self, key: Key, folder: Path, *, replace: bool = False, sub_artifacts: Collection[str] = ()
    ) -> Artifact:
        """Commit `folder` atomically. If another process committed first, return its artifact."""
        with self._protected():
            sealed = Artifact.seal(folder, key.description, sub_artifacts)
            return self.backend.commit(key.name, sealed, replace=replace)

    def lock(self, name: str) -> AbstractContextManager[None]:
        """A lock across all machines that use this store. It is released if its holder dies."""
        return self.backend.lock(name)

    def read_note(self, *subject: str) -> Any:
        """The value last written for `subject`, or None. Notes never affect a result."""
        return (self.backend.read_fields(_note_path(subject)) or {}).get("value")

    def write_note(self, *subject: str, value: object) -> None:
        with reporting_full_disk(self.root):
            self.backend.write_fields(_note_path(subject), subject=subject, value=value)

    def _build(
        self, key: Key, build: Build, replace: bool, sub_artifacts: Collection[str]
    ) -> Artifact:
        with self.attempt(_lock_name(key)) as folder:
            build(folder)
            return self.commit(key, folder, replace=replace, sub_artifacts=sub_artifacts)

    def _protected(self) -> AbstractContextManager[None]:
        return self.in_use("a library call", linger=True)


def _backend(location: str) -> StorageBackend:
    if "://" not in location:
        return Disk(Path(location).expanduser().absolute())
    if not re.fullmatch(r"s3://[\w.-]+(/[^?@]*)?", location):
        raise InputError(
            "CORPUSMILL_STORE must be a folder or s3://BUCKET/PREFIX. Credentials go into "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, a server's address into AWS_ENDPOINT_URL."
        )
    settings = frozenset(pair for pair in os.environ.items() if pair[0].startswith("AWS_"))
    return _s3_backend(location.rstrip("/"), home(), settings)


@lru_cache(8)
def _s3_backend(url: str, own_home: Path, settings: object) -> StorageBackend:
    """Reuse one client. `settings` is only a cache key, so new AWS variables give a new client."""
    require_extra("boto3", "s3", "A store in S3")
    from corpusmill.store.s3 import S3

    return S3(url, own_home / "cache")


def _lock_name(key: Key) -> str:
    return f"{key.step}-{key.digest}"


def _note_path(subject: tuple[str, ...]) -> str:
    return f"notes/{digest_json(subject)[:32]}.json"
