"""The converted exports of a version, in MLflow's file storage.

They lie beside the version's folder, not in it, because MLflow's own model downloads all that is
inside. Each is named after its digest, so a new one never overwrites one that is being downloaded.
"""

from collections.abc import Mapping
from pathlib import Path

from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Store
from corpusmill.tracking.connection import tracking_uri

_PREFIX = "formats-"


class FormatFiles:
    def __init__(self, version_uri: str, version_digest: str, store: Store) -> None:
        self.uri = f"{_parent(version_uri)}/{formats_folder(version_digest)}"
        self._store = store

    def upload(self, name: str, converted: Artifact) -> None:
        """Call it only where `match` is false, so that nobody can be using the old files."""
        files = _repository(self._uri_of(name, converted.digest(MODEL)))
        if files.list_artifacts(MODEL):
            files.delete_artifacts(MODEL)
        files.log_artifacts(str(converted.fetch(MODEL)), MODEL)

    def download(self, name: str, digest: str, folder: Path) -> None:
        """Download the export to `folder/model`. If its files are lost, `folder` stays empty."""
        files = _repository(self._uri_of(name, digest))
        if files.list_artifacts(MODEL):
            files.download_artifacts(MODEL, str(folder))

    def match(self, name: str, digest: str) -> bool:
        files = _repository(self._uri_of(name, digest))
        if isinstance(files, LocalArtifactRepository):
            return Artifact.of(Path(files.artifact_dir)).digest(MODEL) == digest
        with self._store.attempt("download") as folder:
            self.download(name, digest, folder)
            return Artifact.of(folder).digest(MODEL) == digest

    def unused(self, digests: Mapping[str, str]) -> list[str]:
        """The sub-folders that hold none of these formats."""
        used = {_subfolder(name, digest) for name, digest in digests.items()}
        return [f.path for f in _repository(self.uri).list_artifacts() if f.path not in used]

    def size_of(self, folder: str) -> int:
        files = _repository(self.uri).list_artifacts(folder)
        return sum(self.size_of(f.path) if f.is_dir else f.file_size or 0 for f in files)

    def delete(self, folder: str) -> None:
        _repository(self.uri).delete_artifacts(folder)

    def _uri_of(self, name: str, digest: str) -> str:
        return f"{self.uri}/{_subfolder(name, digest)}"


def formats_folder(version_digest: str) -> str:
    """Release 0.1.0 could put several versions into one run's folder, so the name has a digest."""
    return f"{_PREFIX}{version_digest[:16]}"


def delete_formats_of_logged_model(location: str) -> None:
    """`location` is the logged model's `artifact_location`, whose parent is its alone."""
    files = _repository(_parent(location))
    for file in files.list_artifacts():
        if file.path.startswith(_PREFIX):
            files.delete_artifacts(file.path)


def _subfolder(name: str, digest: str) -> str:
    return f"{name}-{digest[:16]}"


def _parent(uri: str) -> str:
    return uri.rstrip("/").rpartition("/")[0]


def _repository(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())
