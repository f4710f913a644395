"""A base or teacher model, pinned to exact files."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from corpusmill.models.layout import EXPORT_CONFIG, MODEL, TRAINED_ON, is_export
from corpusmill.store import Store
from corpusmill.transforms.shipping import SHIPPED
from corpusmill.utils.digests import digest_file, digest_json
from corpusmill.utils.errors import InputError

CONFIG_FILE = "config.json"
_SUPPORT_FILES = (".json", ".txt", ".model", ".spm", ".jinja", ".codes")


class PinnedBase(BaseModel, frozen=True):
    location: str
    """A folder, a name on the hub, or NAME@ALIAS."""
    digest: str
    """The digest of the folder's files, or the hub's commit."""
    hub_files: tuple[str, ...] = ()
    stored: str | None = None
    """For a registered model, the artifact with its export, which any worker can open."""
    card_digest: str | None = None
    """For a model that corpusmill exported, the digest of its card."""

    def folder(self) -> Path:
        """The model's files on this machine, downloaded on first use."""
        if self.hub_files:
            files = [self._download(name) for name in self.hub_files]
            return files[0].parent
        if self.stored:
            return Store.from_environment().open(self.stored).fetch(MODEL)
        if self.in_folder(Path(self.location)) != self:
            raise InputError(f"model.base: {self.location} changed during the run. Run it again.")
        return Path(self.location)

    def config_folder(self) -> Path:
        """An export's folder with its card, for which an object store sends no weights."""
        if self.stored:
            return Store.from_environment().open(self.stored).fetch(f"{MODEL}/{SHIPPED}").parent
        return self.folder()

    def config(self) -> dict[str, Any]:
        if self.stored:
            return dict(
                Store.from_environment().open(self.stored).read_json(f"{MODEL}/{CONFIG_FILE}")
            )
        path = self._download(CONFIG_FILE) if self.hub_files else Path(self.location, CONFIG_FILE)
        return dict(json.loads(path.read_bytes()))

    def _download(self, name: str) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import GatedRepoError

        try:
            return Path(hf_hub_download(self.location, name, revision=self.digest))
        except GatedRepoError as error:
            raise InputError(
                f"model.base: {self.location} is gated. Ask for access on its page, "
                "then set HF_TOKEN."
            ) from error

    @classmethod
    def in_folder(cls, folder: Path) -> Self:
        if not (folder / CONFIG_FILE).is_file():
            raise InputError(
                f"model.base: {folder} has no config.json. "
                "Name a folder that transformers' save_pretrained wrote."
            )
        names = model_files([file.name for file in folder.iterdir() if file.is_file()])
        names += (TRAINED_ON,) * (folder / TRAINED_ON).is_file()
        digests = {name: digest_file(folder / name) for name in names}
        card = digest_file(folder / EXPORT_CONFIG) if is_export(folder) else None
        return cls(location=str(folder), digest=digest_json(digests), card_digest=card)


def model_files(names: list[str]) -> tuple[str, ...]:
    """What transformers loads. Repositories also hold the same weights for other frameworks."""
    names = [name for name in names if "/" not in name]
    weights = [n for n in names if n.startswith("model") and n.endswith(".safetensors")] or [
        n for n in names if n.startswith("pytorch_model") and n.endswith(".bin")
    ]
    return tuple(sorted(weights + [name for name in names if name.endswith(_SUPPORT_FILES)]))
