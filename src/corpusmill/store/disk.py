"""The storage backend for a local or mounted folder."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from corpusmill.store.artifact import MANIFEST, Artifact
from corpusmill.store.backend import (
    Item,
    StorageBackend,
    is_store_path,
    log_waiting,
    manifest_or_none,
)
from corpusmill.utils.digests import remember_digest


class Disk(StorageBackend):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def now(self) -> float:
        # A file system's clock lags ours by a tick, and a file server's can be far off.
        folder = self._ensure_folder("attempts")
        os.utime(folder)
        return folder.stat().st_mtime

    def read(self, record: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.root / record).read_bytes()
        return None

    def write(self, record: str, content: bytes) -> None:
        temporary = self._ensure_folder(str(Path(record).parent)) / f".{uuid.uuid4().hex}"
        try:
            temporary.write_bytes(content)
            temporary.replace(self.root / record)
        finally:
            temporary.unlink(missing_ok=True)

    def remove(self, record: str) -> None:
        (self.root / record).unlink(missing_ok=True)

    def records(self, folder: str) -> dict[str, float]:
        found = {}
        for path in self.root.glob(f"{folder}/[!.]*"):
            with suppress(FileNotFoundError):
                found[f"{folder}/{path.name}"] = path.stat().st_mtime
        return found

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """An operating-system lock, which is released even if its holder is killed."""
        lock = FileLock(self._ensure_folder("locks") / name, thread_local=False)
        try:
            lock.acquire(timeout=5)
        except Timeout:
            log_waiting(name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def is_held(self, name: str, expiry: float) -> bool:
        with suppress(Timeout), FileLock(self._ensure_folder("locks") / name, timeout=0):
            return False
        return True

    def touch(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.utime(self.root / "artifacts" / name)

    def open(self, name: str) -> Artifact:
        return Artifact.open(self.root / "artifacts" / name)

    def commit(self, name: str, sealed: Artifact, *, replace: bool) -> Artifact:
        final = self.root / "artifacts" / name
        final.parent.mkdir(parents=True, exist_ok=True)
        if final.exists():
            present = self.find(name)
            # Equal files stay where they are, because another run may be reading them.
            if present and (not replace or present.files == sealed.files):
                return present
            self._discard(final)
        try:
            # Renaming onto a folder that has files fails, which makes this a create-if-absent.
            sealed.path.rename(final)
        except OSError:
            if existing := self.find(name):
                return existing
            raise
        for file, digest in sealed.files.items():
            remember_digest(final / file, digest)
        return Artifact(final, sealed.files)

    def has_checkpoint(self, key_digest: str) -> bool:
        return any(self.root.glob(f"checkpoints/{key_digest}/step-*"))

    def list_items(self) -> list[Item]:
        items = []
        for folder in self._store_folders("artifacts/*/*/"):
            name = "/".join(folder.parts[-2:])
            manifest = manifest_or_none(self.read(f"artifacts/{name}/{MANIFEST}"), folder)
            items.append(Item("artifacts", name, *_measure(folder), manifest))
        for kind in ("checkpoints", "attempts"):
            items += [Item(kind, f.name, *_measure(f)) for f in self._store_folders(f"{kind}/*/")]
        return items

    def free(self, items: Sequence[Item], contents: Collection[str]) -> None:
        # Deleting in place works on a full disk. A half-deleted artifact is a cache miss.
        for item in items:
            shutil.rmtree(self.root / item.kind / item.name, ignore_errors=True)

    def _store_folders(self, pattern: str) -> list[Path]:
        found = self.root.glob(pattern)
        return [
            folder for folder in found if is_store_path(folder.relative_to(self.root).as_posix())
        ]

    def _discard(self, folder: Path) -> None:
        """Delete a folder. It is renamed first, so that no reader sees it half deleted."""
        trash = self._ensure_folder("attempts") / f"discarded-{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):
            folder.rename(trash)
        shutil.rmtree(trash, ignore_errors=True)

    def _ensure_folder(self, folder: str) -> Path:
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        return self.root / folder


def _measure(top: Path) -> tuple[float, dict[str, int]]:
    """The last time that anything in a folder was written, and the size of each inode."""
    used, sizes = 0.0, {}
    for folder, _, files in os.walk(top):
        for name in (".", *files):
            with suppress(FileNotFoundError):
                status = Path(folder, name).lstat()
                used = max(used, status.st_mtime)
                if name != ".":
                    sizes[str(status.st_ino)] = status.st_size
    # A folder that vanished was just renamed by a running commit, so treat it as in use.
    return used or float("inf"), sizes
