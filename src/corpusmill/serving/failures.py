"""Logging an exception without its message, which may quote a user's text."""

import logging
import traceback
from functools import lru_cache

logger = logging.getLogger(__name__)


def log_without_message(what: str, error: BaseException) -> None:
    frames = "".join(traceback.format_tb(error.__traceback__))
    _log_once(f"{what} with {type(error).__name__}, at:\n{frames.rstrip()}")


@lru_cache(256)
def _log_once(text: str) -> None:
    """A client that repeats a bad input must not fill the log. The metrics count each failure."""
    logger.warning("%s", text)
