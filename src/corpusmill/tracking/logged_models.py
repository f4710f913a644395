"""MLflow's logged models. Each holds the files of one registered version, and has its scores."""

import json
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from mlflow.entities import LoggedModel, LoggedModelInput, LoggedModelOutput, Metric, Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracking._tracking_service.utils import _use_tracking_uri
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS

from corpusmill.models.layout import MODEL
from corpusmill.store import Store
from corpusmill.tracking.connection import connect, tracking_uri
from corpusmill.tracking.datasets import TEST_CONTEXT
from corpusmill.tracking.version import Version
from corpusmill.utils.digests import digest_json

MODEL_ID = "corpusmill.model_id"
"""A version's tag. MLflow's registry does not store the id of a version's logged model."""

_LINKED = "corpusmill.linked"
_UPLOADER = "corpusmill.uploader"
_UNKNOWN_MODEL = "Unable to fetch model"


def begin(run_id: str, task: str, scores: Mapping[str, float], store: Store) -> LoggedModel:
    """Create a logged model with its scores and no files yet. Call it in `ModelRegistry.lock`."""
    client = connect()
    run = client.get_run(run_id)
    # An upload that was cut off would be listed beside this one. If it stays, gc tries again.
    with suppress(Exception):
        for leftover in unregistered(run.info.experiment_id, store):
            delete(leftover)
    # Under this name, MLflow also shows and loads it as the run's folder `model`.
    model = client.create_logged_model(
        run.info.experiment_id,
        MODEL,
        run_id,
        {_UPLOADER: uploader_id(store)},
        run.data.params,
        task,
    )
    _log_scores(run, model, scores)
    return model


def register(
    name: str, model: LoggedModel, tags: dict[str, str], description: str | None
) -> Version:
    """Make a version of a logged model whose files are uploaded."""
    client = connect()
    client.finalize_logged_model(model.model_id, "READY")
    tags = tags | {MODEL_ID: model.model_id}
    create = partial(
        client.create_model_version,
        name,
        run_id=model.source_run_id,
        tags=tags,
        description=description,
    )
    try:
        with _resolving_sources():
            created = create(model.model_uri, model_id=model.model_id)
    except MlflowException as error:
        if not os.environ.get("MLFLOW_REGISTRY_URI") or _UNKNOWN_MODEL not in error.message:
            raise
        # A registry on a server of its own does not know the tracking server's logged models.
        created = create(model.artifact_location)
    version = Version.of(created)
    link(name, version)
    return version


@contextmanager
def _resolving_sources() -> Iterator[None]:
    """Lend MLflow's global tracking URI to the registry, which looks up `models:/ID` there."""
    before = os.environ.get("MLFLOW_TRACKING_URI")
    try:
        with _use_tracking_uri(tracking_uri()):
            yield
    finally:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        if before is not None:
            os.environ["MLFLOW_TRACKING_URI"] = before


def link(name: str, version: Version) -> LoggedModel | None:
    """Link a version's logged model to the version and to its run, unless that is done already.

    Returns None if the version is older than logged models, or if someone has deleted its own.
    """
    client = connect()
    if MODEL_ID not in version.tags:
        return None
    try:
        model = client.get_logged_model(version.tags[MODEL_ID])
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    if _LINKED not in model.tags:
        if run := _active_run(model):
            outputs = client.get_run(run.info.run_id).outputs
            made = outputs.model_outputs if outputs else []
            if model.model_id not in [output.model_id for output in made]:
                client.log_outputs(run.info.run_id, [LoggedModelOutput(model.model_id, 0)])
        versions = json.dumps([{"name": name, "version": str(version.number)}])
        client.set_logged_model_tags(
            model.model_id, {MLFLOW_MODEL_VERSIONS: versions, _LINKED: "true"}
        )
    return model


def log_use(run_id: str, model: LoggedModel, scores: Mapping[str, float]) -> None:
    """Record that a run has scored a model, which an earlier run may have made."""
    run = connect().get_run(run_id)
    used = run.inputs.model_inputs if run.inputs else []
    inputs = [each.model_id for each in used or ()]
    if run_id != model.source_run_id and model.model_id not in inputs:
        connect().log_inputs(run_id, models=[LoggedModelInput(model.model_id)])
    _log_scores(run, model, scores)


def unregistered(experiment: str, store: Store) -> list[LoggedModel]:
    """Our logged models whose upload was cut off. Call it in `ModelRegistry.lock`."""
    client = connect()
    page = client.search_logged_models([experiment])
    models = list(page)
    while page.token:
        page = client.search_logged_models([experiment], page_token=page.token)
        models += page
    return [model for model in models if _is_abandoned(model, store)]


def size_of(model: LoggedModel, folder: str | None = None) -> int:
    files = connect().list_logged_model_artifacts(model.model_id, folder)
    return sum(size_of(model, file.path) if file.is_dir else file.file_size or 0 for file in files)


def delete(model: LoggedModel) -> None:
    """Delete the files too, which MLflow would keep."""
    files = get_artifact_repository(model.artifact_location, tracking_uri=tracking_uri())
    for file in files.list_artifacts():
        files.delete_artifacts(file.path)
    connect().delete_logged_model(model.model_id)


def _log_scores(run: Run, model: LoggedModel, scores: Mapping[str, float]) -> None:
    """Give the model the run's scores, once for each test set."""
    tested = (
        each.dataset
        for each in (run.inputs.dataset_inputs if run.inputs else [])
        if any(tag.value == TEST_CONTEXT for tag in each.tags)
    )
    dataset = next(tested, None)
    name, digest = (dataset.name, dataset.digest) if dataset else (None, None)
    known = {(metric.key, metric.dataset_digest or None) for metric in model.metrics or ()}
    # MLflow takes a model's score only once from a run, even if its test set was logged later.
    known |= {(each.key, digest) for each in model.metrics or () if each.run_id == run.info.run_id}
    # `Publisher` logs them at this time too, so that MLflow keeps each only once in the run.
    time = run.info.start_time
    metrics = [
        Metric(key, value, time, 0, model.model_id, dataset_name=name, dataset_digest=digest)
        for key, value in scores.items()
        if (key, digest) not in known
    ]
    connect().log_batch(run.info.run_id, metrics=metrics)


def uploader_id(store: Store) -> str:
    """The same for runs that are sure to share the store's locks."""
    location = store.backend.location
    return digest_json([location, "" if "://" in location else socket.gethostname()])[:16]


def _active_run(model: LoggedModel) -> Run | None:
    """The run that made the model, unless it was deleted."""
    found = connect().search_runs([model.experiment_id], f"run_id = '{model.source_run_id}'")
    return found[0] if found else None


def _is_abandoned(model: LoggedModel, store: Store) -> bool:
    if _UPLOADER not in model.tags or MLFLOW_MODEL_VERSIONS in model.tags:
        return False
    # The lock says nothing about an upload by a run with another store.
    run = _active_run(model)
    if model.tags[_UPLOADER] != uploader_id(store) and run and run.info.status == "RUNNING":
        return False
    versions = connect().search_model_versions(f"run_id = '{model.source_run_id}'")
    return all(version.tags.get(MODEL_ID) != model.model_id for version in versions)
