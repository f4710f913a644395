"""Chooses the MLflow run that an attempt (the first try or a retry) of a flow run writes to.

Attempts share a run while their data, settings and results are the same; otherwise they get a
new one. A run that finished with a registered version is read-only.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from mlflow.entities import Run, ViewType
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from corpusmill.tracking import logged_models
from corpusmill.tracking.connection import connect
from corpusmill.tracking.run_page import PREFECT_NAME, SWEEP, set_status
from corpusmill.tracking.version import ERASED, Version

FLOW_RUN = "prefect.flow_run_id"
ATTEMPT = "prefect.attempt"
SETTINGS = "corpusmill.settings"
TRAINING = "corpusmill.training"
_RIVAL = "digest.evaluate "

_variant: ContextVar[tuple[str, str] | None] = ContextVar("variant", default=None)


def create(experiment: str, tags: Mapping[str, str], start_time: int | None = None) -> Run:
    name = tags[PREFECT_NAME]
    if variant := _variant.get():
        sweep, name = variant
        tags = {**tags, MLFLOW_PARENT_RUN_ID: sweep, SWEEP: sweep}
    return connect().create_run(experiment, start_time, dict(tags), name)


@contextmanager
def as_variant(sweep_run_id: str, name: str) -> Iterator[None]:
    token = _variant.set((sweep_run_id, name))
    try:
        yield
    finally:
        _variant.reset(token)


def runs_of(experiment: str, flow_run_id: str, *, deleted_too: bool = False) -> list[Run]:
    """The MLflow runs of a flow run, newest first."""
    view = ViewType.ALL if deleted_too else ViewType.ACTIVE_ONLY
    return list(connect().search_runs([experiment], f"tags.`{FLOW_RUN}` = '{flow_run_id}'", view))


def find_run(
    runs: list[Run], params: Mapping[str, str], digests: Mapping[str, str], *, failed: bool
) -> tuple[Run | None, bool]:
    """The run whose parameters and digest tags match, if any, and whether it is read-only."""
    for run in runs:
        if ERASED in run.data.tags:  # A later `forget` would pass over what is added to it.
            continue
        tags, has_version = run.data.tags, _has_version(run)
        read_only = run.info.status == "FINISHED" and (has_version or "version" in tags)
        compared = digests
        if read_only or has_version:
            # A promotion changes the rival, so its scores may differ in a retry of the same work.
            compared = {name: d for name, d in digests.items() if not name.startswith(_RIVAL)}
        if _differ(compared, tags) or _differ(params, run.data.params):
            continue
        if read_only:
            complete = all(name in tags for name in compared if name.startswith("digest."))
            if run is runs[0] and complete and not failed:
                return run, True
        elif SETTINGS in tags:  # Release 0.1.0 did not tag unfinished runs, so none can match.
            return run, False
    return None, False


def end_abandoned(runs: list[Run]) -> None:
    """End the runs of killed attempts, which MLflow would otherwise show as running for ever."""
    for run in runs:
        if run.info.status == "RUNNING":
            end(run, "KILLED", "A later attempt had other data or settings, and has its own run.")


def end(run: Run, status: str, cause: str, end_time: int | None = None) -> None:
    """End a run whose process is gone. It may have died just after it registered a version."""
    client = connect()
    for found in client.search_model_versions(f"run_id = '{run.info.run_id}'"):
        logged_models.link(found.name, Version.of(found))
        if "version" not in run.data.tags:
            client.set_tag(run.info.run_id, "version", str(found.version))
    set_status(run.info.run_id, status, cause, end_time)


def _differ(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    return any(theirs.get(name, value) != value for name, value in ours.items())


def _has_version(run: Run) -> bool:
    return bool(connect().search_model_versions(f"run_id = '{run.info.run_id}'"))
