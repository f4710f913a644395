"""Finding, building and committing artifacts, wherever the store lies."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from corpusmill.store.artifact import Artifact
from corpusmill.store.backend import StorageBackend
from corpusmill.store.disk import Disk
from corpusmill.store.key import Key
from corpusmill.store.room import reporting_full_disk
from corpusmill.store.users import using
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
        """Wrap a whole run in this, and `corpusmill gc` takes nothing from under it.

        While the block lasts, gc keeps all that any process on any machine has found, opened or
        built since it began, so a run's other workers need no block of their own. `name` is what
        gc calls the run. Blocks may nest, and the protection ends with a killed process.

        `ensure`, `attempt` and every step open a block by themselves, with `linger`: outside
        any other block, their results stay safe for ten more minutes.
        """
        with reporting_full_disk(self.root), ExitStack() as stack:
            for backend in filter(None, (self.backend, self.backend.cache)):
                stack.enter_context(using(backend, name, linger=linger))
            yield

    def folder(self, key: Key) -> Path:
        """The `path` of the artifact under `key`, whether or not there is one."""
        return self.root / "artifacts" / key.name

    def checkpoints(self, key: Key) -> Path:
        """This machine's folder for unfinished work on `key`: see `training.checkpoints`."""
        return self.root / "checkpoints" / (key.checkpoint_keys or [key])[0].digest

    def has_checkpoint(self, key: Key) -> bool:
        """Whether work on `key` would go on from a checkpoint, on any machine."""
        return any(
            self.backend.has_checkpoint(each.digest) for each in key.checkpoint_keys or [key]
        )

    def find(self, key: Key) -> Artifact | None:
        """The artifact under `key`. One whose files are missing or damaged is a miss."""
        return self.find_by_digest(key.step, key.digest)

    def find_by_digest(self, step: str, key_digest: str) -> Artifact | None:
        self.backend.claim(name := f"{step}/{key_digest}")
        return self.backend.find(name)

    def open(self, path: str) -> Artifact:
        """The artifact that a process with this store, on any machine, had in the folder `path`."""
        self.backend.claim(name := "/".join(Path(path).parts[-2:]))
        return self.backend.open(name)

    def ensure(
        self, key: Key, build: Build, *, force: bool = False, shares: Collection[str] = ()
    ) -> tuple[Artifact, bool]:
        """The artifact under `key`, and whether `build` had to fill a folder to get it.

        gc keeps the artifacts named in `shares` as long as this one. `build` may add to them.
        """
        with self._at_work():
            if (found := self.find(key)) and not force:
                return found, False
            with self.lock(label := _label(key)):
                if not force and (found := self.find(key)):
                    return found, False
                # Whoever left these held the lock before us, so is dead.
                for attempt in self.root.glob(f"attempts/{label}-*"):
                    shutil.rmtree(attempt, ignore_errors=True)
                return self._build(key, build, force, shares), True

    def ensure_sub_artifact(
        self, key: Key, build: Build, *, force: bool = False, shares: Collection[str] = ()
    ) -> Artifact:
        """`ensure` for the small parts of a step, which are not worth a lock each."""
        with self._at_work():
            found = self.find(key)
            return found if found and not force else self._build(key, build, force, shares)

    @contextmanager
    def attempt(self, name: str) -> Iterator[Path]:
        """An empty folder on the store's file system, removed unless it gets committed."""
        with self._at_work():
            (attempts := self.root / "attempts").mkdir(parents=True, exist_ok=True)
            with (
                tempfile.TemporaryDirectory(prefix=f"{name}-", dir=attempts) as private,
                reporting_full_disk(self.root),  # Before the clearing up makes room again.
            ):
                folder = Path(private) / "output"
                folder.mkdir()
                yield folder

    def commit(
        self, key: Key, folder: Path, *, replace: bool = False, shares: Collection[str] = ()
    ) -> Artifact:
        """Seal `folder` and publish it, whole or not at all. A loser adopts the winner."""
        with self._at_work():
            sealed = Artifact.seal(folder, key.description, shares)
            return self.backend.commit(key.name, sealed, replace=replace)

    def lock(self, name: str) -> AbstractContextManager[None]:
        """Excludes others on every machine that has this store. It ends with its holder."""
        return self.backend.lock(name)

    def read_note(self, *subject: str) -> Any:
        """What `write_note` last kept about `subject`, or None. No result depends on a note."""
        return (self.backend.read_fields(_note(subject)) or {}).get("value")

    def write_note(self, *subject: str, value: object) -> None:
        with reporting_full_disk(self.root):
            self.backend.write_fields(_note(subject), subject=subject, value=value)

    def _build(self, key: Key, build: Build, replace: bool, shares: Collection[str]) -> Artifact:
        with self.attempt(_label(key)) as folder:
            build(folder)
            return self.commit(key, folder, replace=replace, shares=shares)

    def _at_work(self) -> AbstractContextManager[None]:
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
    return _connected(location.rstrip("/"), home(), settings)


@lru_cache(8)
def _connected(url: str, own_home: Path, settings: object) -> StorageBackend:
    """One client for as long as the `settings` that it reads from the environment stay."""
    require_extra("boto3", "s3", "A store in S3")
    from corpusmill.store.s3 import S3

    return S3(url, own_home / "cache")


def _label(key: Key) -> str:
    return f"{key.step}-{key.digest}"


def _note(subject: tuple[str, ...]) -> str:
    return f"notes/{digest_json(subject)[:32]}.json"
