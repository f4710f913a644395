"""Ends the MLflow runs of a flow run that could not do so itself."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from mlflow.entities import Run

from corpusmill.tracking import runs
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.registry import all_pages
from corpusmill.utils.errors import InputError

FALLBACK_EXPERIMENT = "corpusmill failures"
"""For a recipe whose name is faulty, or whose experiment was deleted. No recipe has this name."""


class Ending(NamedTuple):
    status: str
    cause: str
    time: int | None = None
    """In milliseconds since 1970."""


def search_everywhere(condition: str) -> Iterator[Run]:
    """The runs of any flow run, in any experiment, that meet the condition."""
    client = connect()
    if experiments := [each.experiment_id for each in all_pages(client.search_experiments)]:
        query = f"tags.`{runs.FLOW_RUN}` IS NOT NULL and {condition}"
        yield from all_pages(partial(client.search_runs, experiments, query))


def experiment_name(run: Run) -> str:
    return str(connect().get_experiment(run.info.experiment_id).name)


def record_failure(name: str, tags: dict[str, str], start_time: int | None, ending: Ending) -> Run:
    """Make sure that an attempt has an MLflow run that has ended, and return that run.

    `tags` name the flow run and the attempt. Hold the lock of the experiment `name`.
    """
    try:
        experiment = experiment_id(name)
    except InputError:
        experiment = experiment_id(FALLBACK_EXPERIMENT)
    earlier = runs.runs_of(experiment, tags[runs.FLOW_RUN], deleted_too=True)
    attempt = tags[runs.ATTEMPT]
    own = [run for run in earlier if run.data.tags.get(runs.ATTEMPT, attempt) == attempt]
    if not own:
        own = [runs.create(experiment, tags, start_time)]
    for run in {each.info.run_id: each for each in (*earlier, *own)}.values():
        if run.info.status == "RUNNING" and run.info.lifecycle_stage == "active":
            runs.end(run, *ending)
    return own[0]


def usable_name(name: str) -> str:
    """A name from Prefect's run form has not been validated."""
    is_valid = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name)
    return name if is_valid else FALLBACK_EXPERIMENT
