"""Content digests of bytes, JSON values and files."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError

# File timestamps can be this coarse, so a younger file could change and keep its timestamp.
_SETTLING_NS = 2_000_000_000
# Below this size, hashing is no slower than looking the digest up.
_MIN_CACHED_BYTES = 1 << 17


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_json(value: object) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_file(path: Path) -> str:
    """SHA-256 of a file, cached until its ctime changes. Unlike mtime, that cannot be set back."""
    if path.stat().st_size < _MIN_CACHED_BYTES:
        return digest_bytes(path.read_bytes())
    stamp = stamp_of(path)
    cache_file = home() / "digests" / digest_bytes(os.fsencode(path.absolute()))
    with suppress(OSError, UnicodeDecodeError):
        cached = cache_file.read_text()
        if cached.startswith(stamp) and len(cached) == len(stamp) + 64:
            return cached.removeprefix(stamp)
    settled = time.time_ns() - path.stat().st_ctime_ns > _SETTLING_NS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # Do not cache a digest that was computed while the file was being written.
    if settled and stamp_of(path) == stamp:
        with suppress(OSError):
            cache_file.parent.mkdir(parents=True, exist_ok=True)
            cache_file.write_text(stamp + digest)
    return digest


def stamp_of(path: Path) -> str:
    """A string that changes whenever the file is written, even with the same bytes."""
    status = path.stat()
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "


class FileWatch:
    """Detects writes. Create it before hashing the files, and `check` before storing results."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._stamps = {file: stamp_of(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if not file.exists() or stamp_of(file) != stamp:
                raise RunError(f"{file} changed while it was being read.")
