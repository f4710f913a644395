"""Chooses the MLflow run that an attempt (the first try or a retry) of a flow run writes to.

Attempts share a run while their data, settings and results are the same; otherwise they get a
new one. A run that finished with a registered version is read-only.
"""

from collections.abc import Mapping

from mlflow.entities import Run

from corpusmill.tracking.connection import connect

FLOW_RUN = "prefect.flow_run_id"
SETTINGS = "corpusmill.settings"
TRAINING = "corpusmill.training"
_RIVAL = "digest.evaluate "


def runs_of(experiment: str, flow_run_id: str) -> list[Run]:
    """The MLflow runs of a flow run, newest first."""
    return list(connect().search_runs([experiment], f"tags.`{FLOW_RUN}` = '{flow_run_id}'"))


def find_run(
    runs: list[Run], params: Mapping[str, str], digests: Mapping[str, str], *, failed: bool
) -> tuple[Run | None, bool]:
    """The run whose parameters and digest tags match, if any, and whether it is read-only."""
    for run in runs:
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
        if run.info.status == "RUNNING" and not _has_version(run):
            connect().set_terminated(run.info.run_id, "KILLED")


def _differ(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    return any(theirs.get(name, value) != value for name, value in ours.items())


def _has_version(run: Run) -> bool:
    return bool(connect().search_model_versions(f"run_id = '{run.info.run_id}'"))
