"""The local cache of an S3 store's files. The least recently used artifacts are evicted."""

import os
import shutil
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from corpusmill.store.artifact import MANIFEST, Artifact
from corpusmill.store.disk import Disk
from corpusmill.store.disk_full import reporting_full_disk
from corpusmill.store.users import active_users, registered_user
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError

Download = Callable[[str, Path], None]
"""Downloads the file with the given digest to a path, and verifies it."""

_LIMIT = "CORPUSMILL_CACHE_GB"
_DEFAULT_GB = 20
_TRIM_AFTER_FRACTION = 0.1


class Cache(Disk):
    """Has the layout of a local store. `blobs/` also links each file under its digest, so that
    artifacts with equal files share one download."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._added = float("inf")  # Makes each process trim when it first adds a file.
        self._adding = threading.Lock()

    @contextmanager
    def folder_for(self, name: str, manifest: bytes) -> Iterator[Path]:
        """The artifact's local folder, protected from eviction while files are added."""
        with reporting_full_disk(self.root), registered_user(self, "a library call", linger=True):
            self.mark_in_use(name)
            record = f"artifacts/{name}/{MANIFEST}"
            if (known := self.read(record)) != manifest:
                if known is not None:  # It was computed again, by force or after damage.
                    self._discard(self.root / "artifacts" / name)
                self.write(record, manifest)
            yield self.root / "artifacts" / name

    def ensure_file(self, file: Path, digest: str, download: Download) -> None:
        if _has_digest(file, digest):
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary = self._ensure_folder("attempts") / uuid.uuid4().hex / "file"
        temporary.parent.mkdir()
        try:
            with suppress(OSError):
                os.link(self.root / "blobs" / digest, temporary)
            if not _has_digest(temporary, digest):
                temporary.unlink(missing_ok=True)
                self.remove(f"blobs/{digest}")
                download(digest, temporary)
                self._index({temporary: digest})
            temporary.replace(file)
        finally:
            shutil.rmtree(temporary.parent, ignore_errors=True)

    def add(self, name: str, manifest: bytes, sealed: Artifact) -> None:
        """Move an artifact that was built here into the cache, to save downloading it."""
        with self.folder_for(name, manifest) as folder:
            for file in sealed.files:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (sealed.path / file).replace(folder / file)
            self._index({folder / file: digest for file, digest in sealed.files.items()})

    def trim(self, limit: float, *, dry_run: bool = False) -> list[int]:
        """Evict folders not in use until `limit` bytes are left. Returns the bytes each freed."""
        with self.sweeping():
            cutoff = min([self.now(), *(user.since for user in active_users(self))])
            items = sorted(self.list_items(), key=lambda item: item.used)
            links = Counter(file for item in items for file in item.contents)
            sizes = {file: size for item in items for file, size in item.contents.items()}
            excess = sum(sizes.values()) - limit
            garbage, freed = [], []
            for item in items:
                if item.used < cutoff and (excess > 0 or item.kind == "attempts"):
                    links.subtract(item.contents.keys())
                    garbage.append(item)
                    freed.append(sum(sizes[file] for file in item.contents if not links[file]))
                    excess -= freed[-1]
            if not dry_run:
                self.free(garbage, ())
                for blob in self.root.glob("blobs/*"):
                    with suppress(FileNotFoundError):
                        if blob.stat().st_nlink == 1:
                            blob.unlink()
        return freed

    def _index(self, new: Mapping[Path, str]) -> None:
        added = 0
        for file, digest in new.items():
            with suppress(OSError):  # It is there already, or the disk has no hard links.
                added += 0 if (self.root / "blobs" / digest).exists() else file.stat().st_size
                os.link(file, self._ensure_folder("blobs") / digest)
        limit = _limit()
        with self._adding:
            self._added += added
            if self._added > limit * _TRIM_AFTER_FRACTION:
                self._added = 0
                self.trim(limit)


def _has_digest(file: Path, digest: str) -> bool:
    with suppress(FileNotFoundError):
        return digest_file(file) == digest
    return False


def _limit() -> float:
    text = os.environ.get(_LIMIT) or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise InputError(f"{_LIMIT} is '{text}'. Give a number of gigabytes above 0, such as 20.")
