"""The converted exports of a version, in MLflow's file storage.

They lie beside the version's folder, not in it, because MLflow's own model downloads all that is
inside. Each is named after its digest, so a new one never overwrites one that is being downloaded.
"""

from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Store
from corpusmill.tracking.connection import tracking_uri


class FormatFiles:
    def __init__(self, version_uri: str, version_digest: str, store: Store) -> None:
        parent = version_uri.rstrip("/").rpartition("/")[0]
        self.uri = f"{parent}/{formats_folder(version_digest)}"
        self._store = store

    def upload(self, name: str, converted: Artifact) -> None:
        """Call it only where `match` is false, so that nobody can be using the old files."""
        files = _repository(self._uri_of(name, converted.digest(MODEL)))
        if files.list_artifacts():
            files.delete_artifacts(MODEL)
        files.log_artifacts(str(converted.fetch(MODEL)), MODEL)

    def download(self, name: str, digest: str, folder: Path) -> None:
        """Download the export to `folder/model`. If its files are lost, `folder` stays empty."""
        files = _repository(self._uri_of(name, digest))
        if files.list_artifacts():
            files.download_artifacts(MODEL, str(folder))

    def match(self, name: str, digest: str) -> bool:
        files = _repository(self._uri_of(name, digest))
        if isinstance(files, LocalArtifactRepository):
            return Artifact.of(Path(files.artifact_dir)).digest(MODEL) == digest
        with self._store.attempt("download") as folder:
            self.download(name, digest, folder)
            return Artifact.of(folder).digest(MODEL) == digest

    def _uri_of(self, name: str, digest: str) -> str:
        return f"{self.uri}/{name}-{digest[:16]}"


def formats_folder(version_digest: str) -> str:
    return f"formats-{version_digest[:16]}"


def _repository(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())
