"""Links between a Prefect run and its MLflow run, in both directions."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from prefect import get_client
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.actions import ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.runtime import flow_run
from prefect.settings import get_current_settings
from prefect.utilities.urls import url_for

from corpusmill.recipe.job import Job
from corpusmill.tasks.execution import Ref, artifacts_of
from corpusmill.tracking.connection import mlflow_page
from corpusmill.tracking.publisher import Publisher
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


def prefect_page(kind: str, identifier: object) -> str | None:
    """An object's URL in Prefect's UI, or None on the embedded server, which has no UI."""
    if not get_current_settings().server.ui.enabled:
        return None
    return redact(url_for(kind, obj_id=str(identifier)) or "") or None


def link_runs(job: Job, publisher: Publisher) -> None:
    """Link both runs to each other. A retried flow run's link is updated to the new MLflow run."""
    owner = Owner.current()
    if page := prefect_page("flow-run", owner.id):
        # MLflow shows this tag as the run's description.
        publisher.tag({"prefect.url": page, "mlflow.note.content": f"[Open in Prefect]({page})"})
    ours = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [owner.id]}, "key": {"any_": [_key(job, "mlflow")]}}
    )
    page = mlflow_page(job.recipe.name, publisher.run_id)
    text = f"[MLflow run {publisher.run_id}]({page})" if page else f"MLflow run {publisher.run_id}"
    with get_client(sync_client=True) as client:
        links = client.read_artifacts(artifact_filter=ours)
        for link in links:
            if publisher.run_id not in str(link.data):
                client.update_artifact(link.id, ArtifactUpdate(data=text, description=text))
    if not links:
        attach(job, "mlflow", text, text)


def open_run(job: Job, finished: Sequence[Ref]) -> None:
    """Find or begin the MLflow run for this data, and link to it. This never raises."""
    try:
        link_runs(job, Publisher(job, *Owner.current(), artifacts_of(finished)))
    except Exception:
        logger.warning("MLflow did not open the run. It is published at the end.")


def attach(job: Job, subject: str, markdown: str, description: str) -> None:
    create_markdown_artifact(markdown, key=_key(job, subject), description=description)


def _key(job: Job, subject: str) -> str:
    return re.sub(r"[^a-z0-9]", "-", f"{job.recipe.name}-{subject}".lower())
