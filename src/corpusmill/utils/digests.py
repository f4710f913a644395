"""Content digests of bytes, JSON values and files."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path

from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError

# File timestamps can be this coarse, so a younger file could change and keep its timestamp.
_SETTLING_NS = 2_000_000_000
# Below this size, hashing is no slower than looking the digest up.
_MIN_CACHED_BYTES = 1 << 17
_BLOCK_BYTES = 1 << 18
_SNAPSHOT_BYTES = 128 * _BLOCK_BYTES

_snapshots: dict[str, list["hashlib._Hash"]] = {}
"""By the digest of a file that this process has hashed, the state after each `_SNAPSHOT_BYTES`."""


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest_json(value: object) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_file(path: Path) -> str:
    """SHA-256 of a file, cached until its ctime changes. Unlike mtime, that cannot be set back."""
    status = path.stat()
    if status.st_size < _MIN_CACHED_BYTES:
        return digest_bytes(path.read_bytes())
    if known := _known_digest(path, status):
        return known
    settled = _is_settled(status)
    digest = _hash_with_snapshots(path)
    # Do not cache a digest that was computed while the file was being written.
    if settled and stamp_of(path) == _stamp(status):
        _remember(path, status, digest)
    return digest


def _is_settled(status: os.stat_result) -> bool:
    """Whether the file is so old that a write would now give it another timestamp."""
    has_whole_seconds = status.st_ctime_ns % 1_000_000_000 == 0
    wait = _SETTLING_NS if has_whole_seconds else _SETTLING_NS // 4
    return time.time_ns() - status.st_ctime_ns > wait


def _hash_with_snapshots(path: Path) -> str:
    state = hashlib.sha256()
    snapshots: list[hashlib._Hash] = []
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            state.update(block)
            if file.tell() == (len(snapshots) + 1) * _SNAPSHOT_BYTES:
                snapshots.append(state.copy())
    if snapshots:
        _snapshots[state.hexdigest()] = snapshots
    return state.hexdigest()


def digest_start(path: Path, size: int, whole_digest: str) -> str:
    """SHA-256 of the first `size` bytes of the file whose own is `whole_digest`.

    If this process has hashed the whole file, little of it is read again.
    """
    passed = _snapshots.get(whole_digest, [])[: size // _SNAPSHOT_BYTES]
    state = passed[-1].copy() if passed else hashlib.sha256()
    with path.open("rb") as file:
        file.seek(len(passed) * _SNAPSHOT_BYTES)
        while block := file.read(min(size - file.tell(), _BLOCK_BYTES)):
            state.update(block)
    return state.hexdigest()


def remember_digest(path: Path, digest: str) -> None:
    """Cache the digest of a file that we have just written, so that no later run hashes it."""
    with suppress(OSError):
        status = path.stat()
        # Somebody else may write to a file that has another link.
        if status.st_size >= _MIN_CACHED_BYTES and status.st_nlink == 1:
            # With an earlier mtime, even a write within this tick of the clock changes the stamp.
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - _SETTLING_NS))
            _remember(path, path.stat(), digest)


def link_keeping_digest(source: Path, target: Path) -> None:
    """Make a hard link. That changes the file's ctime, which must not cost hashing it again."""
    before = source.stat()
    known = _known_digest(source, before) if before.st_size >= _MIN_CACHED_BYTES else None
    os.link(source, target)
    after = target.stat()
    fields = attrgetter("st_ino", "st_size", "st_mtime_ns")
    if known and fields(after) == fields(before):
        _remember(target, after, known)


def _known_digest(path: Path, status: os.stat_result) -> str | None:
    stamp = _stamp(status)
    with suppress(OSError, UnicodeDecodeError):
        cached = _cache_file(path, status).read_bytes().decode()
        if cached.startswith(stamp) and len(cached) == len(stamp) + 64:
            return cached.removeprefix(stamp)
    return None


def _remember(path: Path, status: os.stat_result, digest: str) -> None:
    with suppress(OSError):
        cache_file = _cache_file(path, status)
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache_file.unlink(
            missing_ok=True
        )  # ext4 flushes a file that is overwritten, which is slow.
        cache_file.write_text(_stamp(status) + digest)


def _cache_file(path: Path, status: os.stat_result) -> Path:
    """Hard links share one. Other files go by path, since some file systems have no inodes."""
    name = f"{status.st_dev} {status.st_ino}" if status.st_nlink > 1 else path.absolute()
    return home().joinpath("digests", digest_bytes(os.fsencode(name)))


def stamp_of(path: Path) -> str:
    """A string that changes whenever the file is written, even with the same bytes."""
    return _stamp(path.stat())


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "


class FileWatch:
    """Detects writes. Create it before hashing the files, and `check` before storing results."""

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._stamps = {file: stamp_of(file) for file in files}

    def check(self) -> None:
        for file, stamp in self._stamps.items():
            if not file.exists() or stamp_of(file) != stamp:
                raise RunError(f"{file} changed while it was being read.")
