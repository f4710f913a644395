"""Logs each failure once: a bug with its traceback, any other error by its message alone."""

import logging
import traceback

from prefect import get_run_logger

from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact

_LOGGED = "_corpusmill_logged"


def log_failure(error: Exception) -> None:
    """Write a failure to the current run's log, unless it is there already."""
    get_run_logger().error("The run failed.", exc_info=error)


def _log_each_failure_once(record: logging.LogRecord) -> bool:
    """A log filter. Prefect logs an error again for each task, flow and process that it ends."""
    error = record.exc_info[1] if record.exc_info else None
    if hasattr(error, _LOGGED):
        return False
    in_our_flow = getattr(record, "flow_name", "").startswith("corpusmill")
    if not (in_our_flow or isinstance(error, InputError | RunError)):
        return True
    if error:
        setattr(error, _LOGGED, True)
        record.msg, record.args, record.exc_info = _log_text(error), (), None
    elif str(record.msg).startswith("Finished in state Failed("):
        record.msg = "Finished in state Failed."
    # `retried` has its own line for a failure that is tried again.
    return not str(record.msg).startswith("Task run failed with %s")


def _log_text(error: BaseException) -> str:
    if isinstance(error, InputError | RunError):
        return redact(str(error))
    return redact("".join(traceback.format_exception(error)).rstrip())


for _name in ("prefect.task_runs", "prefect.flow_runs", "prefect.engine"):
    logging.getLogger(_name).addFilter(_log_each_failure_once)
