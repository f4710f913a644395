"""This machine's copies of an object store's files, of which the least recently used give way."""

import os
import shutil
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from corpusmill.store.artifact import MANIFEST, Artifact
from corpusmill.store.disk import Disk
from corpusmill.store.room import reporting_full_disk
from corpusmill.store.users import present_users, using
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError

Download = Callable[[str, Path], None]
"""Writes the file that has a digest to a path, and checks it."""

_LIMIT = "CORPUSMILL_CACHE_GB"
_DEFAULT_GB = 20
_TRIMS_PER_FILLING = 10


class Cache(Disk):
    """Laid out as a store on a disk. `blobs/` links each file under its digest too, so that
    artifacts with equal files share one download."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._added = float("inf")  # So that each process trims before it first adds.
        self._adding = threading.Lock()

    def provide(self, name: str, manifest: bytes, fill: Callable[[Path], object]) -> None:
        """Have `fill` put files into the folder of the artifact that has this manifest."""
        with reporting_full_disk(self.root), using(self, "a library call", linger=True):
            self.claim(name)
            record = f"artifacts/{name}/{MANIFEST}"
            if (known := self.read(record)) != manifest:
                if known is not None:  # It was computed again, by force or after damage.
                    self._discard(self.root / "artifacts" / name)
                self.write(record, manifest)
            fill(self.root / "artifacts" / name)

    def place(self, file: Path, digest: str, download: Download) -> None:
        if _holds(file, digest):
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = self._made("attempts") / uuid.uuid4().hex / "file"
        draft.parent.mkdir()
        try:
            with suppress(OSError):
                os.link(self.root / "blobs" / digest, draft)
            if not _holds(draft, digest):
                draft.unlink(missing_ok=True)
                self.remove(f"blobs/{digest}")
                download(digest, draft)
                self._index({draft: digest})
            draft.replace(file)
        finally:
            shutil.rmtree(draft.parent, ignore_errors=True)

    def adopt(self, name: str, manifest: bytes, sealed: Artifact) -> None:
        """Keep what was built here, so that it is not downloaded again."""

        def fill(folder: Path) -> None:
            for file in sealed.files:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (sealed.path / file).replace(folder / file)
            self._index({folder / file: digest for file, digest in sealed.files.items()})

        self.provide(name, manifest, fill)

    def trim(self, limit: float, *, dry_run: bool = False) -> list[int]:
        """The bytes freed by each folder that went. What runs on this machine use stays."""
        with self.sweeping():
            horizon = min([self.now(), *(user.since for user in present_users(self))])
            items = sorted(self.survey(), key=lambda item: item.used)
            holders = Counter(file for item in items for file in item.contents)
            excess = (
                sum({f: size for i in items for f, size in i.contents.items()}.values()) - limit
            )
            doomed, freed = [], []
            for item in items:
                if item.used < horizon and (excess > 0 or item.kind == "attempts"):
                    holders.subtract(item.contents.keys())
                    doomed.append(item)
                    freed.append(sum(size for f, size in item.contents.items() if not holders[f]))
                    excess -= freed[-1]
            if not dry_run:
                self.free(doomed, ())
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
                os.link(file, self._made("blobs") / digest)
        limit = _limit()
        with self._adding:
            self._added += added
            if self._added > limit / _TRIMS_PER_FILLING:
                self._added = 0
                self.trim(limit)


def _holds(file: Path, digest: str) -> bool:
    with suppress(FileNotFoundError):
        return digest_file(file) == digest
    return False


def _limit() -> float:
    text = os.environ.get(_LIMIT) or _DEFAULT_GB
    with suppress(ValueError):
        if float(text) > 0:
            return float(text) * 1e9
    raise InputError(f"{_LIMIT} is '{text}'. Give a number of gigabytes above 0, such as 20.")
