"""The store on a disk."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from corpusmill.store.artifact import MANIFEST, Artifact
from corpusmill.store.backend import Item, StorageBackend, is_ours, manifest_or_none, say_waiting


class Disk(StorageBackend):
    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = str(root)

    def now(self) -> float:
        # A file system's clock lags ours by a tick, and a file server's may be anywhere.
        folder = self._made("attempts")
        os.utime(folder)
        return folder.stat().st_mtime

    def read(self, record: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.root / record).read_bytes()
        return None

    def write(self, record: str, content: bytes) -> None:
        draft = self._made(str(Path(record).parent)) / f".{uuid.uuid4().hex}"
        try:
            draft.write_bytes(content)
            draft.replace(self.root / record)
        finally:
            draft.unlink(missing_ok=True)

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
        """An operating-system lock, so it ends with its holder however that one dies."""
        lock = FileLock(self._made("locks") / name, thread_local=False)
        try:
            lock.acquire(timeout=5)
        except Timeout:
            say_waiting(name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def is_held(self, name: str, silence: float) -> bool:
        with suppress(Timeout), FileLock(self._made("locks") / name, timeout=0):
            return False
        return True

    def stamp(self, name: str) -> None:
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
            if winner := self.find(name):
                return winner
            raise
        return Artifact(final, sealed.files)

    def has_checkpoint(self, key_digest: str) -> bool:
        return any(self.root.glob(f"checkpoints/{key_digest}/step-*"))

    # On a disk, a checkpoint's folder is its place in the store.

    def push_checkpoint(self, checkpoint: Artifact) -> None:
        pass

    def pull_checkpoint(self, checkpoints: Path) -> None:
        pass

    def drop_checkpoints(self, key_digest: str) -> None:
        pass

    def survey(self) -> list[Item]:
        items = []
        for folder in self._own_folders("artifacts/*/*/"):
            name = "/".join(folder.parts[-2:])
            manifest = manifest_or_none(self.read(f"artifacts/{name}/{MANIFEST}"), folder)
            items.append(Item("artifacts", name, *_measure(folder), manifest))
        for kind in ("checkpoints", "attempts"):
            items += [Item(kind, f.name, *_measure(f)) for f in self._own_folders(f"{kind}/*/")]
        return items

    def free(self, items: Sequence[Item], contents: Collection[str]) -> None:
        # In place, which needs no room. What a kill leaves of an artifact is a miss.
        for item in items:
            shutil.rmtree(self.root / item.kind / item.name, ignore_errors=True)

    def _own_folders(self, pattern: str) -> list[Path]:
        found = self.root.glob(pattern)
        return [folder for folder in found if is_ours(folder.relative_to(self.root).as_posix())]

    def _discard(self, folder: Path) -> None:
        """Moved away first, so that nobody finds half of it."""
        bin_ = self._made("attempts") / f"discarded-{uuid.uuid4().hex}"
        with suppress(FileNotFoundError):
            folder.rename(bin_)
        shutil.rmtree(bin_, ignore_errors=True)

    def _made(self, folder: str) -> Path:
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
    # One that was renamed under our hands is at work.
    return used or float("inf"), sizes
