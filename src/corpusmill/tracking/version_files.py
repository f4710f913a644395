"""The folder that MLflow serves a version from."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Store
from corpusmill.tracking.connection import tracking_uri
from corpusmill.tracking.model_card import MODEL_CARD
from corpusmill.tracking.packaging import save_pyfunc

_EXPORTS = "artifacts"
_LOADER = {"MLmodel", "pyfunc_model.py"}


class VersionFiles:
    def __init__(self, uri: str, store: Store) -> None:
        self.uri = uri
        self._store = store
        self._remote = get_artifact_repository(uri, tracking_uri=tracking_uri())

    def beside(self, digest: str) -> "VersionFiles":
        """A sibling folder named after `digest`, so that no other model is ever written to it."""
        return VersionFiles(f"{self.uri.rpartition('/')[0]}/{MODEL}-{digest[:16]}", self._store)

    def match(self, digest: str | None) -> bool:
        """Whether MLflow would load the export with this digest from here."""
        if not self._names() >= _LOADER | {_EXPORTS}:
            return False
        with self._local_path(_EXPORTS) as exports:
            return Artifact.of(exports).digest(MODEL) == digest

    def download_export(self, folder: Path) -> None:
        """Download the export to `folder/model`. If its files are lost, `folder` stays empty."""
        if f"{_EXPORTS}/{MODEL}" in self._names(_EXPORTS):
            exports = VersionFiles(f"{self.uri}/{_EXPORTS}", self._store)
            exports._remote.download_artifacts(MODEL, str(folder))

    def upload(self, export: Artifact, card: str | None) -> None:
        """Delete the old export first, because a leftover file would become part of the model."""
        with self._store.attempt("pyfunc") as folder:
            save_pyfunc(export.folder / MODEL, folder)
            if card:
                (folder / MODEL_CARD).write_text(card, encoding="utf-8")
            for name in self._names() & {_EXPORTS, MODEL_CARD}:
                self._remote.delete_artifacts(name)
            self._remote.log_artifacts(str(folder))

    def read_card(self) -> str | None:
        if MODEL_CARD not in self._names():
            return None
        with self._local_path(MODEL_CARD) as file:
            return file.read_text(encoding="utf-8", errors="replace")

    def write_card(self, card: str) -> None:
        with self._store.attempt("card") as folder:
            (folder / MODEL_CARD).write_text(card, encoding="utf-8")
            self._remote.log_artifact(str(folder / MODEL_CARD))

    def _names(self, folder: str | None = None) -> set[str]:
        return {file.path for file in self._remote.list_artifacts(folder)}

    @contextmanager
    def _local_path(self, name: str) -> Iterator[Path]:
        if isinstance(self._remote, LocalArtifactRepository):
            yield Path(self._remote.artifact_dir, name)
            return
        with self._store.attempt("download") as folder:
            yield Path(self._remote.download_artifacts(name, str(folder)))
