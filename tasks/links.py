"""Links between a Prefect run and its MLflow run, in both directions."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.utilities.urls import url_for

from corpusmill.recipe.job import Job
from corpusmill.tasks.execution import Ref, artifacts_of
from corpusmill.tasks.summary import show_mlflow_run
from corpusmill.tracking import run_page, runs
from corpusmill.tracking.experiments import mlflow_page
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.reachability import check_reachable
from corpusmill.utils.urls import redact

logger = logging.getLogger(__name__)


class Owner(NamedTuple):
    """The flow run that an MLflow run belongs to."""

    id: str
    name: str

    @classmethod
    def current(cls) -> "Owner":
        return _active.get() or cls(str(flow_run.id), str(flow_run.name))

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the tasks inside log to this owner's MLflow run. A GPU run logs to its parent's."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


_active: ContextVar[Owner | None] = ContextVar("owner", default=None)


def recipe_name(parameters: Mapping[str, Any]) -> str:
    """The name of a run's recipe, made safe to show, as it may not have passed validation."""
    recipe = parameters.get("recipe")
    name = recipe.get("name") if isinstance(recipe, Mapping) else getattr(recipe, "name", None)
    return re.sub(r"[^\w.-]", "_", str(name or "unnamed"))[:100]


def prefect_page(kind: str, identifier: object) -> str | None:
    """An object's URL in Prefect's UI, or None on the embedded server, which has no UI."""
    if not get_current_settings().server.ui.enabled:
        return None
    return redact(url_for(kind, obj_id=str(identifier)) or "") or None


def prefect_tags(flow_run_id: object, attempt: int) -> dict[str, str]:
    """The tags that lead from an MLflow run to its flow run's attempt."""
    page = prefect_page("flow-run", flow_run_id)
    return {runs.ATTEMPT: str(attempt), **({run_page.PREFECT_URL: page} if page else {})}


def link_runs(job: Job, publisher: Publisher) -> None:
    """Link both runs to each other. A retried flow run's link is updated to the new MLflow run."""
    publisher.tag(prefect_tags(Owner.current().id, flow_run.run_count))
    name = job.recipe.name
    show_mlflow_run(name, publisher.run_id, mlflow_page(name, publisher.run_id))


def open_run(job: Job, finished: Sequence[Ref]) -> None:
    """Find or begin the MLflow run for this data, and link to it. This never raises."""
    try:
        check_reachable()
        publisher = Publisher(job, *Owner.current(), artifacts_of(finished))
        # An earlier attempt's run is reopened only once the data is known to be the same.
        if finished or not publisher.has_ended_with_data:
            link_runs(job, publisher)
            publisher.set_status("RUNNING")
    except Exception:
        logger.warning("MLflow did not open the run. It is published at the end.")
