"""What the web app knows of where its model comes from."""

from pathlib import Path
from typing import Self

from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.formats import folders_by_runtime
from corpusmill.serving.model import ServedModel, usable_runtime


class Source:
    """Holds the model that answers new requests. Only a `Follower` ever replaces it."""

    def __init__(self, name: str, model: ServedModel | None) -> None:
        self.name = name
        self.model = model
        """None once `forget` has erased it."""
        self.loading: int | None = None
        """The version that is being loaded beside it."""

    @classmethod
    def of_folder(cls, name: str, runtime: str | None) -> Self:
        ExportConfig.read(Path(name))  # This refuses a folder that holds no export.
        folders = folders_by_runtime(Path(name))
        return cls(name, ServedModel(folders[usable_runtime(name, folders, runtime)], None))

    def problems(self) -> list[str]:
        """Why the model may not be the one that was asked for."""
        return []

    def stop(self) -> None:
        pass
