"""Progress of long work. The library reports it; the terminal or the log shows it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

logger = logging.getLogger(__name__)

Update = Callable[[int, str], None]
"""Takes the count done so far, and its unit in one word or a remark such as the current loss."""
Display = Callable[[str, int | None], AbstractContextManager[Update]]

_SECONDS_BETWEEN_LINES = 20


@contextmanager
def log_lines(label: str, total: int | None) -> Iterator[Update]:
    last_line = time.monotonic()

    def update(done: int, remark: str) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            count = f"{done:,} of {total:,}" if total else f"{done:,}"
            if remark:
                count += f" {remark}" if remark.isalpha() else f", {remark}"
            logger.info("%s: %s", label, count)

    yield update


_display: Display = log_lines


def show_with(display: Display) -> None:
    global _display
    _display = display


def track(label: str, total: int | None = None) -> AbstractContextManager[Update]:
    return _display(label, total)
