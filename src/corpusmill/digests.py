"""Content digests of bytes, JSON values and files."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from corpusmill.environment import home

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
    stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    memo = home() / "digests" / digest_bytes(os.fsencode(path.absolute()))
    with suppress(OSError, UnicodeDecodeError):
        remembered = memo.read_text()
        if remembered.startswith(stamp) and len(remembered) == len(stamp) + 64:
            return remembered.removeprefix(stamp)
    settled = time.time_ns() - status.st_ctime_ns > _SETTLING_NS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if settled:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(stamp + digest)
    return digest
