"""What `corpusmill forget` needs of MLflow: every run and version, and removing their files."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from mlflow.entities import ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS
from sqlalchemy import make_url

from corpusmill.models.layout import MODEL, TRAINED_ON
from corpusmill.store import Store
from corpusmill.tracking import run_page, runs
from corpusmill.tracking.connection import (
    connect,
    database_uri,
    local_database_uri,
    registry_uri,
    tracking_uri,
)
from corpusmill.tracking.logged_models import MODEL_ID
from corpusmill.tracking.model_card import MODEL_CARD
from corpusmill.tracking.peek import has_no_registry
from corpusmill.tracking.registry import ModelRegistry, all_pages
from corpusmill.tracking.version import ERASED, Version

_WITHOUT_TEXT = ("recipe.json", MODEL_CARD)
_ERASED_CAUSE = "The cause was erased, because it may have quoted a deleted row."


class TrackedRun(NamedTuple):
    id: str
    experiment: str
    tags: Mapping[str, str]
    params: Mapping[str, str]
    finished: bool
    deleted: bool

    @property
    def readings(self) -> set[str]:
        """The digests of its ingested corpora, and of the artifact with its must-pass rows."""
        tags = {name for name in self.tags if name.startswith("digest.ingest ")}
        if tags and "promote.must_pass" in self.params:
            tags |= self.tags.keys() & {"digest.transform"}
        return {self.tags[name] for name in tags}

    @property
    def flow_run(self) -> str:
        return self.tags[runs.FLOW_RUN]


class RegisteredVersion(NamedTuple):
    name: str
    version: Version
    aliases: list[str]


def all_runs() -> list[TrackedRun]:
    """corpusmill's runs in every experiment. A deleted run still has its files, so it counts."""
    if has_no_registry() and tracking_uri() == registry_uri():
        return []
    client = connect()
    names = {e.experiment_id: e.name for e in all_pages(client.search_experiments, ViewType.ALL)}
    query = f"tags.`{runs.FLOW_RUN}` IS NOT NULL"
    return [
        TrackedRun(
            id=run.info.run_id,
            experiment=names[run.info.experiment_id],
            tags=run.data.tags,
            params=run.data.params,
            finished=run.info.status == "FINISHED",
            deleted=run.info.lifecycle_stage != "active",
        )
        for run in all_pages(partial(client.search_runs, list(names), query, ViewType.ALL))
    ]


def all_versions() -> list[RegisteredVersion]:
    """The versions that corpusmill has registered under any name, oldest first."""
    if has_no_registry():
        return []
    client = connect()
    aliases = {model.name: model.aliases for model in all_pages(client.search_registered_models)}
    versions = []
    for found in all_pages(client.search_model_versions):
        own = [a for a, to in aliases.get(found.name, {}).items() if int(to) == int(found.version)]
        if (version := Version.of(found)).digest:
            versions.append(RegisteredVersion(found.name, version, sorted(own)))
    return sorted(versions, key=lambda each: (each.name, each.version.number))


def download_trained_on(name: str, number: int) -> np.ndarray:
    """A version's `trained_on`, without its weights. It is empty if the files are lost."""
    files, path = _files_of_version(name, number), f"artifacts/{MODEL}/{TRAINED_ON}"
    if path not in [file.path for file in files.list_artifacts(path.rpartition("/")[0])]:
        return np.empty(0, np.uint64)
    with TemporaryDirectory(prefix="corpusmill-") as folder:
        return np.asarray(np.load(files.download_artifacts(path, folder)))


def tag_version(name: str, number: int, date: str) -> None:
    connect().set_model_version_tag(name, str(number), ERASED, date)


def remove_version_files(name: str, version: Version, store: Store) -> None:
    registry = ModelRegistry(name, store)
    # Release 0.1.0 could write a later version over this one, and those files must stay.
    for other in registry.versions():
        shares_folder = other.source == version.source and not other.erased
        if shares_folder and registry.files(other).match(other.digest):
            return
    _empty(_files_of_version(name, version.number))


def erase_run(run_id: str, kept: Collection[Version], date: str, *, deleted: bool) -> None:
    """Remove a run's files and its cause of failure. The files of the `kept` versions stay."""
    client = connect()
    run = client.get_run(run_id)
    files = _repository(run.info.artifact_uri)
    # Release 0.1.0 kept a version's files in its run's folder.
    in_run = [
        version.source.rpartition("/")[2]
        for version in kept
        if version.run_id == run_id and not version.source.startswith("models:")
    ]
    _empty(files, keep=[*_WITHOUT_TEXT, *in_run])
    kept_models = {version.tags.get(MODEL_ID) for version in kept}
    for model_id, location in _logged_models(run_id).items():
        if model_id not in kept_models:
            _empty(_repository(location))
    with _writable(run_id, deleted):
        if MLFLOW_LOGGED_ARTIFACTS in run.data.tags:
            client.delete_tag(run_id, MLFLOW_LOGGED_ARTIFACTS)
        if run_page.CAUSE in run.data.tags:  # The run's name and description repeat it.
            run_page.set_status(run_id, run.info.status, _ERASED_CAUSE)
        client.set_tag(run_id, ERASED, date)


def sqlite_files() -> list[Path]:
    """The SQLite databases that hold the runs and the registry."""
    databases = {database_uri(tracking_uri()), database_uri(registry_uri())}
    own = (uri for uri in databases if uri and uri.startswith("sqlite"))
    return sorted(filter(Path.exists, (Path(str(make_url(uri).database)) for uri in own)))


def is_all_in_sqlite() -> bool:
    databases = database_uri(tracking_uri()), database_uri(registry_uri())
    return all(uri and uri.startswith("sqlite") for uri in databases)


def migration_backups() -> list[Path]:
    """The copies of the home's database that `upgrade_schema` has kept."""
    database = Path(local_database_uri().removeprefix("sqlite:///"))
    return sorted(database.parent.glob(f"{database.stem}.*.db*"))


def _logged_models(run_id: str) -> dict[str, str]:
    """The folder of each model that a run began to upload, by its id."""
    client = connect()
    run = client.get_run(run_id)
    # MLflow no longer finds a model that was deleted, but keeps its files.
    experiment = run.info.artifact_uri.rpartition(f"/{run_id}/")[0]
    outputs = run.outputs.model_outputs if run.outputs else []
    folders = {each.model_id: f"{experiment}/models/{each.model_id}/artifacts" for each in outputs}
    found = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{run_id}'")
    return folders | {model.model_id: model.artifact_location for model in found}


@contextmanager
def _writable(run_id: str, deleted: bool) -> Iterator[None]:
    """MLflow lets nobody change a deleted run, so it is restored meanwhile."""
    if deleted:
        connect().restore_run(run_id)
    yield
    if deleted:
        connect().delete_run(run_id)


def _files_of_version(name: str, number: int) -> ArtifactRepository:
    return _repository(connect().get_model_version_download_uri(name, str(number)))


def _repository(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())


def _empty(files: ArtifactRepository, keep: Collection[str] = ()) -> None:
    for file in files.list_artifacts():
        if file.path not in keep:
            files.delete_artifacts(file.path)
