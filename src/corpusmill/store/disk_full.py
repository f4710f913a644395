"""One clear error for a full disk, in whatever form a library reports it."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from corpusmill.utils.errors import InputError, RunError

_DISK_FULL_MESSAGES = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT)))
_MIN_FREE_BYTES = 1 << 20


class DiskFullError(RunError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"The disk that holds {folder} is full. Make room, for example with `corpusmill gc`, "
            "and run again: the finished steps and checkpoints are kept."
        )


@contextmanager
def reporting_full_disk(root: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, DiskFullError):  # An InputError may quote such words from a corpus.
        raise
    except Exception as error:
        if any(message in str(error) for message in _DISK_FULL_MESSAGES):
            file = Path(str(getattr(error, "filename", None) or root))
            raise DiskFullError(root if file.is_relative_to(root) else file.parent) from error
        # torch does not say why a write failed, and the trainer's log is on the same disk.
        with suppress(OSError):
            if shutil.disk_usage(root).free < _MIN_FREE_BYTES:
                raise DiskFullError(root) from error
        raise
