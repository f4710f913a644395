"""The store on a disk."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from corpusmill.digests import digest_json
from corpusmill.environment import home
from corpusmill.errors import InputError
from corpusmill.store.artifact import Artifact, DamagedArtifactError, write_json
from corpusmill.store.key import Key

logger = logging.getLogger(__name__)
_NOTE_FORMAT = 1


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    @classmethod
    def from_environment(cls) -> Self:
        location = os.environ.get("CORPUSMILL_STORE") or str(home() / "store")
        if "://" in location:
            raise InputError("CORPUSMILL_STORE must be a folder: object stores are not supported.")
        return cls(Path(location).expanduser().absolute())

    def folder(self, key: Key) -> Path:
        return self.root / "artifacts" / key.step / key.digest

    def checkpoints(self, key: Key) -> Path:
        """Where unfinished work on `key` is kept between attempts."""
        return self.root / "checkpoints" / key.digest

    def find(self, key: Key) -> Artifact | None:
        """The artifact under `key`. One whose files are missing or damaged is a miss."""
        return self.find_by_digest(key.step, key.digest)

    def find_by_digest(self, step: str, key_digest: str) -> Artifact | None:
        try:
            return Artifact.open(self.root / "artifacts" / step / key_digest)
        except DamagedArtifactError:
            return None

    def open(self, path: str) -> Artifact:
        """The artifact that a process with this store, on any machine, had in the folder `path`."""
        step, key_digest = Path(path).parts[-2:]
        return Artifact.open(self.root / "artifacts" / step / key_digest)

    def ensure(
        self, key: Key, build: Callable[[Path], object], *, force: bool = False
    ) -> tuple[Artifact, bool]:
        """The artifact under `key`, and whether `build` had to fill a folder to get it."""
        if not force and (found := self.find(key)):
            return found, False
        name = f"{key.step}-{key.digest}"
        with self.lock(name):
            if not force and (found := self.find(key)):
                return found, False
            # Whoever left these held the lock before us, so is dead.
            for attempt in self._attempts().iterdir():
                if attempt.name.startswith(name):
                    shutil.rmtree(attempt, ignore_errors=True)
            with self.attempt(name) as folder:
                build(folder)
                return self.commit(key, folder, replace=force), True

    @contextmanager
    def attempt(self, name: str) -> Iterator[Path]:
        """An empty folder on the store's file system, removed unless it gets committed."""
        with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=self._attempts()) as private:
            folder = Path(private) / "output"
            folder.mkdir()
            yield folder

    def commit(self, key: Key, folder: Path, *, replace: bool = False) -> Artifact:
        """Seal `folder` and publish it, whole or not at all. A loser adopts the winner."""
        sealed = Artifact.seal(folder, key.description)
        final = self.folder(key)
        final.parent.mkdir(parents=True, exist_ok=True)
        if final.exists() and (replace or not self.find(key)):
            with self.attempt("discarded") as bin_, suppress(FileNotFoundError):
                final.rename(bin_ / "old")
        try:
            # Renaming onto a folder that has files fails, which makes this a create-if-absent.
            folder.rename(final)
        except OSError:
            if winner := self.find(key):
                return winner
            raise
        return Artifact(final, sealed.files)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """An operating-system lock, so it ends with its holder however that one dies."""
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.root / "locks" / name)
        try:
            lock.acquire(timeout=5)
        except Timeout:
            logger.info("Waiting for another run that is working on %s.", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def read_note(self, *subject: str) -> Any:
        """What `write_note` last kept about `subject`, or None. No result depends on a note."""
        with suppress(FileNotFoundError, ValueError):
            note = json.loads(self._note(subject).read_bytes())
            if note["format"] == _NOTE_FORMAT:
                return note["value"]
        return None

    def write_note(self, *subject: str, value: object) -> None:
        with self.attempt("note") as folder:
            write_json(
                folder / "note", {"format": _NOTE_FORMAT, "subject": subject, "value": value}
            )
            self._note(subject).parent.mkdir(exist_ok=True)
            (folder / "note").replace(self._note(subject))

    def _note(self, subject: tuple[str, ...]) -> Path:
        return self.root / "notes" / f"{digest_json(subject)[:32]}.json"

    def _attempts(self) -> Path:
        (self.root / "attempts").mkdir(parents=True, exist_ok=True)
        return self.root / "attempts"
