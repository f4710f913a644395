"""Gives a flow run's final state a message, which Prefect shows with the run."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect.context import FlowRunContext
from prefect.states import Completed, Failed

from corpusmill.tasks.abandoned import close_abandoned
from corpusmill.tasks.attempts import begin_attempt
from corpusmill.tasks.endings import label_with_mlflow
from corpusmill.tasks.execution import cause_of, never_failing
from corpusmill.tasks.failure_log import log_failure
from corpusmill.tasks.liveness import mark_alive
from corpusmill.utils.environment import collect_garbage_rarely

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def with_final_message(
    headline: Callable[[Any], str],
) -> Callable[[Callable[Parameters, Returned]], Callable[Parameters, Returned]]:
    """Decorate a flow's function. Its run ends with the result's `headline`, or an error's cause.

    Prefect unwraps a returned state, so the flow's caller still gets the result or the error.
    """

    def decorate(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
        @wraps(function)
        def attempt(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
            try:
                if (context := FlowRunContext.get()) and context.flow_run:
                    if context.flow_run.deployment_id:  # Only then is the process our own.
                        collect_garbage_rarely()
                    mark_alive()
                    label_with_mlflow(context.flow_run)
                    with never_failing("close earlier attempts"):
                        begin_attempt(context.flow_run)
                    close_abandoned()
                result = function(*args, **kwargs)
            except Exception as error:
                log_failure(error)
                return Failed(message=cause_of(error), data=error)
            return Completed(message=headline(result), data=result)

        return attempt

    return decorate
