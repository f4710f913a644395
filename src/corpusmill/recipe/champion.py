"""The version that `train.warm_start` names, pinned for one run."""

from pathlib import Path

from pydantic import BaseModel

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Store
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER


class Champion(BaseModel, frozen=True):
    version: int
    digest: str
    """The digest of its export's files."""
    stored: str
    """The artifact with its export, which any worker can open."""

    def export(self) -> Artifact:
        return Store.from_environment().open(self.stored)

    def folder(self) -> Path:
        return self.export().fetch(MODEL)

    def config_folder(self) -> Path:
        """The model's folder, with all but its weights and tokenizer sure to be fetched."""
        return self.export().fetch(f"{MODEL}/{EXPORT_SUBFOLDER}").parent
