"""What every task does around its step: cache, retry and report."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar
from uuid import UUID

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, TaskRun
from prefect.context import TaskRunContext
from prefect.exceptions import MissingContextError
from prefect.transactions import Transaction, get_transaction
from typing_extensions import TypedDict

from corpusmill.steps.base import Step
from corpusmill.store import Artifact, Store
from corpusmill.tasks.failure_log import log_failure
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact

logger = logging.getLogger(__name__)

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

started_task_runs: set[UUID] = set()
"""An embedded server stays up until it has recorded the end of each of these."""


class Ref(TypedDict):
    """A finished step, and where its artifact is."""

    step: str
    """Its kind, such as "ingest". `name` is unique in the run, such as "ingest news"."""
    name: str
    state: Literal["computed", "cached"]
    seconds: float
    path: str | None


class PermanentError(RunError):
    """Trying the task again would not help."""


def cause_of(error: BaseException) -> str:
    """The cause and the cure of a failure, with no secret and no traceback."""
    if isinstance(error, InputError | RunError | OSError):
        return redact(str(error)) or type(error).__name__
    return redact(f"{type(error).__name__}: {error}".removesuffix(": "))


_recorded: ContextVar[dict[str, Ref]] = ContextVar("recorded")


# By default a Ref names a complete folder, because a user's flow may read it directly.
_path_of: ContextVar[Callable[[Artifact], Path]] = ContextVar(
    "path_of", default=attrgetter("folder")
)


@contextmanager
def downloading_on_demand() -> Iterator[None]:
    """For a flow that opens each Ref through the store, which fetches a file from S3 when read."""
    token = _path_of.set(attrgetter("path"))
    try:
        yield
    finally:
        _path_of.reset(token)


@contextmanager
def recording_steps() -> Iterator[dict[str, Ref]]:
    """Collect the steps that finish inside this block, in order and by name."""
    token = _recorded.set({})
    try:
        yield _recorded.get()
    finally:
        _recorded.reset(token)


def record(ref: Ref) -> None:
    _recorded.get({})[ref["name"]] = ref


def retried(
    *delays: float, run_name: str | None = None
) -> Callable[[Callable[Parameters, Returned]], Task[Parameters, Returned]]:
    """Makes a task that is tried again after each of `delays`, in seconds."""

    def decorate(function: Callable[Parameters, Returned]) -> Task[Parameters, Returned]:
        # Not an `on_running` hook, of which Prefect would log two lines for every task.
        @wraps(function)
        def tracked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
            if context := TaskRunContext.get():
                started_task_runs.add(context.task_run.id)
            try:
                return function(*args, **kwargs)
            except (InputError, PermanentError) as error:
                if context:  # Prefect logs only a failure that has used up its retries.
                    log_failure(error)
                raise

        return Task(
            tracked,
            task_run_name=run_name or function.__name__,
            retries=len(delays),
            retry_delay_seconds=list(delays),
            retry_condition_fn=_should_retry,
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
        path=str(_path_of.get()(output)),
    )
    record(ref)  # Before the check, so that a report that fails it is still published.
    step.check(output)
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


@contextmanager
def never_failing(work: str) -> Iterator[None]:
    """For work that must not change how a run ends, such as to "write the summary"."""
    try:
        yield
    except Exception as error:
        logger.warning("Could not %s: %s", work, cause_of(error).partition("\n")[0][:200])


def _should_retry(task: Task[..., Any], task_run: TaskRun, state: State) -> bool:
    failure = state.data
    if isinstance(failure, InputError | PermanentError):
        return False
    assert isinstance(failure, Exception)
    cause = cause_of(failure).partition("\n")[0]
    logger.warning("%s failed and will be tried again: %s", task_run.name, cause)
    return True


class _ToRunLog(logging.Handler):
    """Forwards the library's log messages to the log of the current Prefect run."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(MissingContextError):
            get_run_logger().log(record.levelno, "%s", redact(record.getMessage()))


_library_log = logging.getLogger("corpusmill")
_library_log.addHandler(_ToRunLog())
_library_log.setLevel(logging.INFO)
# Prefect prints the run's log already, and has put a handler on the root logger too.
_library_log.propagate = False
