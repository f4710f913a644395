"""What every task does around its step: cache, retry and report."""

import logging
import time
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, Literal, ParamSpec, TypeVar
from uuid import UUID

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.exceptions import MissingContextError
from prefect.transactions import Transaction, get_transaction
from typing_extensions import TypedDict

from corpusmill.steps.base import Step
from corpusmill.store import Artifact, Store
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact

logger = logging.getLogger(__name__)

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

started_task_runs: set[UUID] = set()
"""So that an embedded server can stay up until it has recorded the end of each."""


class Ref(TypedDict):
    """A finished step, and where its artifact is."""

    step: str
    name: str
    state: Literal["computed", "cached"]
    seconds: float
    path: str | None


class CheckFailedError(InputError):
    """The step finished, but its report passes a limit. The report is still worth publishing."""

    ref: Ref


class LastingError(RunError):
    """Trying the task again would not help."""


def retried(
    *delays: float, run_name: str | None = None
) -> Callable[[Callable[Parameters, Returned]], Task[Parameters, Returned]]:
    """Makes a task that is tried again after each of `delays`, in seconds."""

    def decorate(function: Callable[Parameters, Returned]) -> Task[Parameters, Returned]:
        # Not an `on_running` hook, of which Prefect would log two lines for every task.
        @wraps(function)
        def remembered(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
            if context := TaskRunContext.get():
                started_task_runs.add(context.task_run.id)
            return function(*args, **kwargs)

        return Task(
            remembered,
            task_run_name=run_name or function.__name__,
            retries=len(delays),
            retry_delay_seconds=list(delays),
            retry_condition_fn=_may_pass,
            # The store is the only cache, so Prefect keeps no result that could go stale.
            cache_policy=NO_CACHE,
            persist_result=False,
        )

    return decorate


def execute(step: Step, *upstream: Ref) -> Ref:
    started = time.monotonic()
    output, computed = step.run(artifacts_of(upstream))
    ref = Ref(
        step=step.kind,
        name=step.name,
        state="computed" if computed else "cached",
        seconds=round(time.monotonic() - started, 2),
        path=str(output.folder),
    )
    try:
        step.check(output)
    except InputError as error:
        stopped = CheckFailedError(str(error))
        stopped.ref = ref
        raise stopped from None
    if not computed:
        mark_cached()
    return ref


def mark_cached() -> None:
    """Prefect names a task's state Cached if its transaction is committed before it returns."""
    transaction = get_transaction()
    if TaskRunContext.get() and isinstance(transaction, Transaction):
        transaction.commit()


def artifacts_of(refs: Iterable[Ref]) -> dict[str, Artifact]:
    store = Store.from_environment()
    return {ref["name"]: store.open(path) for ref in refs if (path := ref["path"])}


def _may_pass(task: Any, task_run: Any, state: Any) -> bool:
    failure = state.data
    if isinstance(failure, InputError | LastingError):
        return False
    cause = redact(str(failure)).partition("\n")[0] or type(failure).__name__
    logger.warning("%s failed and will be tried again: %s", task_run.name, cause)
    return True


class _ToRunLog(logging.Handler):
    """The library knows nothing of Prefect; this puts its messages into the run's log."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            get_run_logger().log(record.levelno, "%s", redact(record.getMessage()))
        except MissingContextError:
            return


_library_log = logging.getLogger("corpusmill")
_library_log.addHandler(_ToRunLog())
_library_log.setLevel(logging.INFO)
# Prefect prints the run's log already, and has put a handler on the root logger too.
_library_log.propagate = False
