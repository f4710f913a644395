"""A recipe's registered model: its versions and aliases."""

from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from corpusmill.card import MODEL
from corpusmill.errors import InputError, suggest
from corpusmill.store import Artifact, Key, Store
from corpusmill.tracking.connection import connect, mlflow_failures, tracking_uri

_DIGEST = "corpusmill.digest"
_KEY = "corpusmill.key"
_EXPORT_IN_VERSION = f"artifacts/{MODEL}"


@dataclass(frozen=True)
class Version:
    number: int
    digest: str | None
    """Of the export's files; None for a version that corpusmill did not register."""
    key: str
    """Where the store that trained it keeps the export."""


class ModelRegistry:
    def __init__(self, name: str, store: Store) -> None:
        self._name = name
        self._store = store
        self._client = connect()

    def aliases(self) -> dict[str, str] | None:
        """Version numbers by alias; None if nothing has been registered under the name."""
        try:
            return dict(self._client.get_registered_model(self._name).aliases)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def holder(self, alias: str) -> Version | None:
        number = (self.aliases() or {}).get(alias)
        return _version(self._client.get_model_version(self._name, number)) if number else None

    def find_or_add(self, export: Artifact, run_id: str) -> Version:
        """The version with the export's files. An unchanged model adds none."""
        digest = export.digest(MODEL)
        if self.aliases() is None:
            self._client.create_registered_model(self._name)
        # The recipe allows no quote in a name.
        query = f"name = '{self._name}' and tags.`{_DIGEST}` = '{digest}'"
        for found in self._client.search_model_versions(query):
            return _version(found)
        with self._store.attempt("pyfunc") as folder:
            _save_pyfunc(export.folder / MODEL, folder)
            self._client.log_artifacts(run_id, str(folder), MODEL)
        source = f"{self._client.get_run(run_id).info.artifact_uri}/{MODEL}"
        tags = {_DIGEST: digest, _KEY: export.folder.name}
        return _version(self._client.create_model_version(self._name, source, run_id, tags))

    def record_verdict(self, version: Version, reason: str) -> None:
        self._client.set_model_version_tag(self._name, str(version.number), "verdict", reason)

    def move_alias(self, alias: str, version: Version) -> None:
        self._client.set_registered_model_alias(self._name, alias, str(version.number))

    def export(self, version: Version) -> Artifact:
        """A version's files: from the store that trained it, else downloaded and checked."""
        if version.digest is None:
            raise InputError(
                f"Version {version.number} of {self._name} was not registered by corpusmill. "
                "Use another `name` or `promote.alias`."
            )
        trained = self._store.find_by_digest("finetune", version.key)
        if trained and trained.digest(MODEL) == version.digest:
            return trained
        key = Key("registered", 1, inputs={"the model": version.digest})
        return self._store.ensure(key, lambda folder: self._download(version, folder))[0]

    def _download(self, version: Version, folder: Path) -> None:
        from mlflow.artifacts import download_artifacts

        source = self._client.get_model_version_download_uri(self._name, str(version.number))
        download_artifacts(
            f"{source}/{_EXPORT_IN_VERSION}", dst_path=str(folder), tracking_uri=tracking_uri()
        )
        if Artifact.of(folder).digest(MODEL) != version.digest:
            raise OSError(
                f"MLflow's files for version {version.number} of {self._name} are not those that "
                "were registered. Restore them, or move the alias to another version."
            )


@mlflow_failures()
def fetch_model(reference: str, store: Store) -> Path:
    """The export that NAME@ALIAS stands for, on this machine."""
    name, _, alias = reference.rpartition("@")
    registry = ModelRegistry(name, store)
    if version := registry.holder(alias):
        return registry.export(version).folder / MODEL
    aliases = registry.aliases()
    if aliases is None:
        raise InputError(f"No model named '{name}' is registered. `corpusmill run` registers one.")
    cure = suggest(alias, aliases) if aliases else "No version has been promoted yet."
    raise InputError(f"The model {name} has no alias '{alias}'. {cure}")


def _version(found: Any) -> Version:
    return Version(int(found.version), found.tags.get(_DIGEST), found.tags.get(_KEY, ""))


def _save_pyfunc(export: Path, folder: Path) -> None:
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    pyfunc.save_model(
        str(folder),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        artifacts={"export": str(export)},
        signature=ModelSignature(params=ParamSchema([ParamSpec("corpus", "string", "")])),
        # Not corpusmill itself: on a package index, that name may be a stranger's.
        pip_requirements=[
            f"{name}=={metadata.version(name).partition('+')[0]}"
            for name in ("torch", "transformers")
        ],
    )
