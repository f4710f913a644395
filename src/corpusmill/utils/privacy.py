"""Keeps other users of the machine out of CORPUSMILL_HOME, which holds the corpora."""

import logging
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

logger = logging.getLogger(__name__)

# Every folder that corpusmill makes in its home.
_SUBFOLDERS = (
    "cache",
    "demo",
    "digests",
    "logs",
    "mlflow",
    "prefect",
    "reports",
    "running",
    "serving",
    "store",
)
_GROUP_AND_OTHERS = 0o077


def make_home_private(home: Path) -> None:
    """Create `home` for its owner alone, or take everyone else's permissions from it.

    If it has other uses, as `~` has, or belongs to somebody else, as a mounted volume may, its
    permissions stay, and our folders in it are made private instead.
    """
    if _is_private(home):
        return
    try:
        home.resolve().mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return  # It holds nothing then, and a command that has to write there says why it cannot.
    subfolders = [home / name for name in _SUBFOLDERS]
    if all(map(_is_private, subfolders)):
        return
    if not _has_other_uses(home):
        _make_private(home)
    if _is_private(home):
        return
    for folder in subfolders:
        _make_private(folder)
        if os.access(folder, os.F_OK) and not _is_private(folder):
            _warn_once(home)


def _has_other_uses(folder: Path) -> bool:
    """Whether it is open to all like /tmp, or holds the user's own or current directory."""
    in_use = [Path(os.path.expanduser("~")).resolve()]  # noqa: PTH111 - Path's would raise.
    with suppress(FileNotFoundError):
        in_use.append(Path.cwd())
    is_sticky = bool(folder.stat().st_mode & stat.S_ISVTX)
    return is_sticky or any(path.is_relative_to(folder.resolve()) for path in in_use)


def _is_private(folder: Path) -> bool:
    try:
        return not folder.stat().st_mode & _GROUP_AND_OTHERS
    except OSError:
        return False


def _make_private(folder: Path) -> None:
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~_GROUP_AND_OTHERS)


@cache
def _warn_once(home: Path) -> None:
    logger.warning(
        "Other users may be able to read your data in %s, whose permissions cannot be changed. "
        "Set CORPUSMILL_HOME to a folder of your own.",
        home,
    )
