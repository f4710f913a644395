"""What `corpusmill forget` needs of MLflow: every run and version, and removing their files."""

import io
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from mlflow.entities import Run, ViewType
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
from corpusmill.tracking.format_files import delete_formats_of_logged_model, formats_folder
from corpusmill.tracking.logged_models import MODEL_ID
from corpusmill.tracking.model_card import MODEL_CARD
from corpusmill.tracking.peek import has_no_registry
from corpusmill.tracking.registry import ModelRegistry, all_pages
from corpusmill.tracking.unfinished_runs import FALLBACK_EXPERIMENT
from corpusmill.tracking.version import DIGEST, ERASED, KEY, Version

_TRAINED_ON = f"artifacts/{MODEL}/{TRAINED_ON}"
_WITHOUT_TEXT = ("recipe.json", MODEL_CARD)
_ERASED_CAUSE = "The cause was erased, because it may have quoted a deleted row."


class TrackedRun(NamedTuple):
    id: str
    recipe: str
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
    """corpusmill's runs, newest first. A deleted run still has its files, so it counts."""
    if has_no_registry() and tracking_uri() == registry_uri():
        return []
    client = connect()
    names = {e.experiment_id: e.name for e in all_pages(client.search_experiments, ViewType.ALL)}
    query = f"tags.`{runs.FLOW_RUN}` IS NOT NULL"
    return [
        TrackedRun(
            id=run.info.run_id,
            recipe=_recipe_of(run, names[run.info.experiment_id]),
            tags=run.data.tags,
            params=run.data.params,
            finished=run.info.status == "FINISHED",
            deleted=run.info.lifecycle_stage != "active",
        )
        for run in all_pages(partial(client.search_runs, list(names), query, ViewType.ALL))
    ]


def _recipe_of(run: Run, experiment: str) -> str:
    """Somebody may have renamed the experiment. A run that failed early has no parameters."""
    if experiment == FALLBACK_EXPERIMENT:
        experiment = run.data.tags.get(run_page.PREFECT_NAME, "").partition(" ")[0]
    return str(run.data.params.get("name", experiment))


def all_versions() -> list[RegisteredVersion]:
    """The versions that have an export's files, under any name, oldest first."""
    if has_no_registry():
        return []
    client = connect()
    aliases = {model.name: model.aliases for model in all_pages(client.search_registered_models)}
    found = [(each.name, Version.of(each)) for each in all_pages(client.search_model_versions)]
    ours = [version for _, version in found if version.digest]
    versions = []
    for name, registered in found:
        if (version := _with_tags_of_original(registered, ours)).digest:
            own = [a for a, to in aliases.get(name, {}).items() if int(to) == version.number]
            versions.append(RegisteredVersion(name, version, sorted(own)))
    return sorted(versions, key=lambda each: (each.name, each.version.number))


def _with_tags_of_original(version: Version, ours: Collection[Version]) -> Version:
    """A version that somebody has registered by hand from one of our runs has the same files."""
    if version.digest:
        return version
    for original in ours:
        if version.source == original.source or version.run_id == original.run_id:
            tags = {DIGEST: str(original.digest), KEY: original.key}
            return replace(version, tags=version.tags | tags)
    return version


def folder_of_version(name: str, number: int) -> str:
    return str(connect().get_model_version_download_uri(name, str(number)))


def model_folders(run_id: str) -> list[str]:
    """The folders of the models that a run has uploaded. Deleting a version leaves its folder."""
    run_folder = connect().get_run(run_id).info.artifact_uri
    # Release 0.1.0 kept a version's files in its run's folder.
    inner = [file.path for file in _repository(run_folder).list_artifacts() if file.is_dir]
    folders = [f"{run_folder}/{name}" for name in inner if name.startswith(MODEL)]
    folders += _logged_models(run_id).values()
    return [folder for folder in folders if _has_file(_repository(folder), _TRAINED_ON)]


def download_trained_on(folder: str) -> np.ndarray:
    """A model's `trained_on`, without its weights. It is empty if the files are lost."""
    content = _download(folder, _TRAINED_ON)
    return np.asarray(np.load(io.BytesIO(content))) if content else np.empty(0, np.uint64)


def download_card(folder: str) -> str:
    return _download(folder, MODEL_CARD).decode(errors="replace")


def _download(folder: str, path: str) -> bytes:
    if not _has_file(files := _repository(folder), path):
        return b""
    with TemporaryDirectory(prefix="corpusmill-") as temporary:
        return Path(files.download_artifacts(path, temporary)).read_bytes()


def _has_file(files: ArtifactRepository, path: str) -> bool:
    return path in [file.path for file in files.list_artifacts(path.rpartition("/")[0] or None)]


def tag_version(name: str, number: int, date: str) -> None:
    connect().set_model_version_tag(name, str(number), ERASED, date)


def remove_version_files(name: str, version: Version, store: Store) -> None:
    registry = ModelRegistry(name, store)
    _empty(_repository(registry.format_files(version).uri))
    # Release 0.1.0 could write a later version over this one, and those files must stay.
    for other in registry.versions():
        shares_folder = other.source == version.source and not other.erased
        if shares_folder and registry.files(other).match(other.digest):
            return
    _empty(_repository(folder_of_version(name, version.number)))


def erase_run(run_id: str, kept: Collection[Version], date: str, *, deleted: bool) -> None:
    """Remove a run's files and its cause of failure. The files of the `kept` versions stay."""
    client = connect()
    run = client.get_run(run_id)
    files = _repository(run.info.artifact_uri)
    # Release 0.1.0 kept a version's files in its run's folder.
    in_run = [
        folder
        for version in kept
        if version.run_id == run_id and not version.source.startswith("models:")
        for folder in (version.source.rpartition("/")[2], formats_folder(str(version.digest)))
    ]
    _empty(files, keep=[*_WITHOUT_TEXT, *in_run])
    kept_models = {version.tags.get(MODEL_ID) for version in kept}
    for model_id, location in _logged_models(run_id).items():
        if model_id not in kept_models:
            # The formats go first, because a later `forget` knows a model only by its own files.
            delete_formats_of_logged_model(location)
            _empty(_repository(location))
    with _writable(run_id, deleted):
        if MLFLOW_LOGGED_ARTIFACTS in run.data.tags:
            client.delete_tag(run_id, MLFLOW_LOGGED_ARTIFACTS)
        if run_page.CAUSE in run.data.tags:  # The run's name and description repeat it.
            run_page.set_status(run_id, run.info.status, _ERASED_CAUSE)
        client.set_tag(run_id, ERASED, date)


def remove_orphaned_formats(recipe: str) -> None:
    """`mlflow gc` deletes a logged model with its files, and leaves the formats beside them."""
    client = connect()
    if (experiment := client.get_experiment_by_name(recipe)) is None:
        return
    registered = {each.version.tags.get(MODEL_ID) for each in all_versions()}
    models = _repository(f"{experiment.artifact_location}/models")
    for model_id in {folder.path for folder in models.list_artifacts()} - registered:
        if not models.list_artifacts(f"{model_id}/artifacts"):
            location = f"{experiment.artifact_location}/models/{model_id}/artifacts"
            delete_formats_of_logged_model(location)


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


def _repository(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())


def _empty(files: ArtifactRepository, keep: Collection[str] = ()) -> None:
    for file in files.list_artifacts():
        if file.path not in keep:
            files.delete_artifacts(file.path)
