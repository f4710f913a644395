"""A recipe's MLflow experiment, and the place where its runs keep their files.

`plan` uses this module, so MLflow is imported inside the functions.
"""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from corpusmill.store import Store
from corpusmill.tracking.connection import (
    client_for,
    connect,
    database_uri,
    local_artifacts,
    mlflow_address,
    registry_uri,
    tracking_uri,
)
from corpusmill.tracking.database_edits import set_artifact_location
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import redact

if TYPE_CHECKING:
    from mlflow.entities import Experiment

logger = logging.getLogger(__name__)

_IN_STORE = "mlflow-artifacts"
"""The folder in a shared store. `corpusmill gc` does not look into it."""
_BEHIND_SERVER = "mlflow-artifacts"
"""The URL scheme of files that only the tracking server can reach."""
# Without this tag, MLflow's UI shows the experiment in its view for prompts and traces.
_TAGS = {"mlflow.experimentKind": "custom_model_development"}


def find_experiment(name: str) -> Experiment | None:
    """Raises if the experiment was deleted, which blocks its name."""
    experiment = connect().get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage != "active":
        raise deleted_experiment(name, experiment.experiment_id)
    return experiment


def deleted_experiment(name: str, identifier: str) -> InputError:
    return InputError(
        f"name: The MLflow experiment {name} was deleted. Restore it with `mlflow "
        f"experiments restore -x {identifier}`, or choose another name."
    )


def experiment_id(name: str) -> str:
    """Create the experiment if necessary, and see that its next run's files can be found."""
    experiment = find_experiment(name) or _create(name)
    location = _artifact_location(name, experiment)
    if location and location != experiment.artifact_location:
        set_artifact_location(experiment.experiment_id, location)
        logger.info("New runs of %s keep their files in %s, for all workers.", name, location)
    return str(experiment.experiment_id)


def needs_location_check() -> bool:
    """False for a single server and for SQLite files, where the usual place for files works."""
    if database_uri(tracking_uri()):
        return _is_shared()
    return registry_uri().startswith("http") and registry_uri() != tracking_uri()


def check_experiment(name: str) -> None:
    """Refuse if the name is blocked, or a version's files would have no usable place."""
    experiment = find_experiment(name)
    location = _artifact_location(name, experiment)
    if not (experiment and registry_uri().startswith("http")) or registry_uri() == tracking_uri():
        return
    # A server registers files on a disk or behind a server only if it knows their run.
    if urlsplit(location or "").scheme in ("", "file", _BEHIND_SERVER):
        there = client_for(registry_uri()).get_experiment_by_name(name)
        if not there or there.creation_time != experiment.creation_time:
            raise InputError(
                f"MLFLOW_REGISTRY_URI: The server at {redact(registry_uri())} does not have this "
                f"experiment's runs, so it refuses their files in {location}. Name the registry's "
                "database instead, or use that server as MLFLOW_TRACKING_URI too, or keep the "
                "experiment's files in object storage."
            )


def mlflow_page(experiment: str, run_id: str) -> str | None:
    """A run's page. CORPUSMILL_MLFLOW_UI_URL is for browsers that use another address than runs."""
    address = redact(os.environ.get("CORPUSMILL_MLFLOW_UI_URL") or tracking_uri()).rstrip("/")
    if not address.startswith("http"):
        return None
    # Without the query, the page opens in the view for prompts and traces.
    run = f"experiments/{experiment_id(experiment)}/runs/{run_id}?workflowType=machine_learning"
    return f"{address}/#/{run}"


def _create(name: str) -> Experiment:
    from mlflow.exceptions import MlflowException

    try:
        identifier = connect().create_experiment(name, _artifact_location(name, None), _TAGS)
    except MlflowException as error:
        # Another run may have been quicker.
        if error.error_code == "RESOURCE_ALREADY_EXISTS" and (found := find_experiment(name)):
            return found
        raise
    return connect().get_experiment(identifier)


def _artifact_location(name: str, experiment: Experiment | None) -> str | None:
    """Where the experiment's next run must keep its files. None lets MLflow's server choose."""
    present = str(experiment.artifact_location) if experiment else None
    if not database_uri(tracking_uri()):
        return present
    if present and urlsplit(present).scheme == _BEHIND_SERVER:
        raise InputError(
            f"MLFLOW_TRACKING_URI: The experiment {name} keeps its files behind an MLflow server. "
            "Name that server instead of its database, or choose another `name`."
        )
    if not _is_shared():
        # Left to itself, MLflow would write into the working directory.
        return present or (local_artifacts() / name).as_uri()
    if present and not _is_our_folder(present, name):
        return present
    if not os.environ.get("CORPUSMILL_STORE"):
        raise InputError(
            f"MLflow at {mlflow_address()} is shared, but the models would be in a folder of this "
            "machine, where others cannot load them. Set CORPUSMILL_STORE to s3://BUCKET/PREFIX or "
            "to a folder that all machines have, or set MLFLOW_TRACKING_URI to an MLflow server."
        )
    store = Store.from_environment().backend.location
    if store.startswith("s3://"):
        return f"{store}/{_IN_STORE}/{name}"
    return Path(store, _IN_STORE, name).as_uri()


def _is_shared() -> bool:
    """Whether other machines may read the runs or the registry."""
    databases = (database_uri(tracking_uri()), database_uri(registry_uri()))
    return not all(database and database.startswith("sqlite") for database in databases)


def _is_our_folder(location: str, name: str) -> bool:
    """Whether it is a folder that corpusmill chose, in any machine's home or in a store."""
    endings = (f"/mlflow/artifacts/{name}", f"/{_IN_STORE}/{name}")
    return location.startswith("file:") and location.endswith(endings)
