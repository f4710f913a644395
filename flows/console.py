"""What a run that is started from Python prints."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from corpusmill.utils.urls import redact


class _PlainLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        return label + redact(record.getMessage())


def _is_critical(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.CRITICAL


@contextmanager
def own_messages_only() -> Iterator[None]:
    """Print our progress and warnings in place of Prefect's log, which the server still gets.

    Nothing changes inside the caller's own flow, or where the caller has set up logging.
    """
    from prefect.context import FlowRunContext
    from prefect.logging.handlers import PrefectConsoleHandler

    consoles = [h for h in logging.getLogger().handlers if isinstance(h, PrefectConsoleHandler)]
    with ExitStack() as stack:
        if consoles and FlowRunContext.get() is None:
            for console in consoles:
                console.addFilter(_is_critical)
                stack.callback(console.removeFilter, _is_critical)
            log, handler = logging.getLogger("corpusmill"), logging.StreamHandler()
            handler.setFormatter(_PlainLines())
            log.addHandler(handler)
            stack.callback(log.removeHandler, handler)
        yield
