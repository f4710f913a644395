"""Silencing transformers while a model loads, in that thread alone."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def without_loading_reports() -> Iterator[None]:
    """transformers would warn of the head that an untuned base lacks, as if training had failed.

    Its verbosity is left alone, because a server answers in one thread while it loads in another.
    """
    _install_filters()
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@cache
def _install_filters() -> None:
    from transformers.utils import logging as reports

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR or not _is_quiet.get()

    def make_bar(factory: Callable[..., Any], args: Any, options: dict[str, Any]) -> Any:
        if _is_quiet.get():
            return factory(*args, **options | {"disable": True})
        return users_hook(factory, args, options) if users_hook else factory(*args, **options)

    for handler in reports.get_logger().handlers:
        handler.addFilter(is_shown)
    # The loading report is also stopped at its source, in case the records propagate.
    logging.getLogger("transformers.modeling_utils").addFilter(is_shown)
    users_hook = reports.set_tqdm_hook(make_bar)
