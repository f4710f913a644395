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

# File systems stamp times as coarsely as this, so a younger file could change unseen.
_SETTLING_NS = 2_000_000_000
# Below this size, hashing is no slower than looking the digest up.
_WORTH_REMEMBERING_BYTES = 1 << 17


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_json(value: object) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_file(path: Path) -> str:
    """SHA-256 of a file, remembered for as long as the file provably has not been written.

    The proof is the inode's change time, which every write moves and no program can set back.
    """
    status = path.stat()
    if status.st_size < _WORTH_REMEMBERING_BYTES:
        return digest_bytes(path.read_bytes())
    stamp = _stamp(status)
    memo = home() / "digests" / digest_bytes(os.fsencode(path.absolute()))
    with suppress(OSError, UnicodeDecodeError):
        remembered = memo.read_text()
        if remembered.startswith(stamp) and len(remembered) == len(stamp) + 64:
            return remembered.removeprefix(stamp)
    settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    # A digest that was taken during a write may be of bytes that the file never held.
    if settled and stamp_of(path) == stamp:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(stamp + digest)
    return digest


def stamp_of(path: Path) -> str:
    """A text that changes whenever the file is written, even with the bytes that it had."""
    return _stamp(path.stat())


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "


class FileWatch:
    """Start one before the files are digested, and `check` it before their results are stored."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._stamps = {file: stamp_of(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if not file.exists() or stamp_of(file) != stamp:
                raise RunError(f"{file} changed while it was being read.")
