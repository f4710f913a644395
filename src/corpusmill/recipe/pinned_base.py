"""A base or teacher model, pinned to exact files."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from corpusmill.models.layout import EXPORT_CONFIG, MODEL, TRAINED_ON, is_export
from corpusmill.store import Store
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER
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
    """For a model that corpusmill exported, the digest of its `ExportConfig` file."""

    def folder(self) -> Path:
        """The model's files on this machine, downloaded on first use."""
        if self.hub_files:
            return self._download(*self.hub_files)
        if self.stored:
            return Store.from_environment().open(self.stored).fetch(MODEL)
        if self.in_folder(Path(self.location)) != self:
            raise InputError(f"model.base: {self.location} changed during the run. Run it again.")
        return Path(self.location)

    def config_folder(self) -> Path:
        """A folder with the `ExportConfig`. From an object store, no weights are fetched."""
        if self.stored:
            return (
                Store.from_environment()
                .open(self.stored)
                .fetch(f"{MODEL}/{EXPORT_SUBFOLDER}")
                .parent
            )
        return self.folder()

    def config(self) -> dict[str, Any]:
        """The model's config.json. This downloads no weights, so `plan` can call it."""
        if self.stored:
            export = Store.from_environment().open(self.stored)
            return dict(export.read_json(f"{MODEL}/{CONFIG_FILE}"))
        folder = self._download(CONFIG_FILE) if self.hub_files else Path(self.location)
        return dict(json.loads((folder / CONFIG_FILE).read_bytes()))

    def _download(self, *names: str) -> Path:
        from huggingface_hub import snapshot_download
        from huggingface_hub.errors import GatedRepoError

        snapshot = partial(
            snapshot_download, self.location, revision=self.digest, allow_patterns=list(names)
        )
        # The cache comes first, because the hub's file listing has no timeout.
        with suppress(FileNotFoundError):
            folder = Path(snapshot(local_files_only=True))
            if all((folder / name).exists() for name in names):
                return folder
        try:
            return Path(snapshot())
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
        if (folder / TRAINED_ON).is_file():
            names += (TRAINED_ON,)
        digests = {name: digest_file(folder / name) for name in names}
        config = digest_file(folder / EXPORT_CONFIG) if is_export(folder) else None
        return cls(location=str(folder), digest=digest_json(digests), card_digest=config)


def model_files(names: list[str]) -> tuple[str, ...]:
    """The files that transformers loads, without copies of the weights in other formats."""
    names = [name for name in names if "/" not in name]
    weights = [n for n in names if n.startswith("model") and n.endswith(".safetensors")] or [
        n for n in names if n.startswith("pytorch_model") and n.endswith(".bin")
    ]
    return tuple(sorted(weights + [name for name in names if name.endswith(_SUPPORT_FILES)]))
