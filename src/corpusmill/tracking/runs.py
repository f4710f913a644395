"""Which MLflow run an attempt of a flow run writes to.

Attempts share a run for as long as they do the same work. Other data, settings or results get a
run of their own, and a run that has finished with a registered version is never written again.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from corpusmill.tracking.connection import connect

FLOW_RUN = "prefect.flow_run_id"
SETTINGS = "corpusmill.settings"
TRAINING = "corpusmill.training"
_RIVAL = "digest.evaluate "


class Work(NamedTuple):
    """What an attempt has done so far."""

    params: Mapping[str, str]
    tags: Mapping[str, str]
    """The digests of its settings, its training and each step's result."""
    failed: bool = False


class Found(NamedTuple):
    run: Any
    closed: bool


def runs_of(experiment: str, flow_run_id: str) -> list[Any]:
    """Newest first."""
    return list(connect().search_runs([experiment], f"tags.`{FLOW_RUN}` = '{flow_run_id}'"))


def run_for(work: Work, runs: list[Any]) -> Found | None:
    for run in runs:
        tags, has_version = run.data.tags, _has_version(run)
        closed = run.info.status == "FINISHED" and (has_version or "version" in tags)
        # After a promotion, a retry of the same work has another rival.
        ours = {
            name: digest
            for name, digest in work.tags.items()
            if not ((closed or has_version) and name.startswith(_RIVAL))
        }
        if _differ(ours, tags) or _differ(work.params, run.data.params):
            continue
        if closed:
            has_all = all(name in tags for name in ours if name.startswith("digest."))
            if run is runs[0] and has_all and not work.failed:
                return Found(run, closed=True)
        elif SETTINGS in tags:  # An earlier release did not say what an unfinished run was of.
            return Found(run, closed=False)
    return None


def end_abandoned(runs: list[Any]) -> None:
    """Those of killed attempts, which would show as running for ever."""
    for run in runs:
        if run.info.status == "RUNNING" and not _has_version(run):
            connect().set_terminated(run.info.run_id, "KILLED")


def _differ(ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
    return any(theirs.get(name, value) != value for name, value in ours.items())


def _has_version(run: Any) -> bool:
    return bool(connect().search_model_versions(f"run_id = '{run.info.run_id}'"))
