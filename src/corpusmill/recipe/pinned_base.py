"""A base or teacher model, pinned to exact files."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from corpusmill.models.embedding_config import EmbeddingConfig
from corpusmill.models.formats import TORCH, runtime_of
from corpusmill.models.layout import EXPORT_CONFIG, MODEL, TRAINED_ON, is_export
from corpusmill.recipe import hub
from corpusmill.recipe.model_files import CONFIG_FILE, local_files, module_files
from corpusmill.store import Store
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER
from corpusmill.utils.digests import digest_file, digest_json
from corpusmill.utils.errors import InputError


class PinnedBase(BaseModel, frozen=True):
    location: str
    """A folder, a name on the hub, or NAME@ALIAS."""
    digest: str
    """The digest of the files that are used. In jobs of the first release, the hub's commit."""
    commit: str | None = None
    """The hub's commit. It is in no key, so a change to a README retrains nothing."""
    hub_files: tuple[str, ...] = ()
    with_code: bool = False
    """Whether the model's own code is among its files."""
    with_modules: bool = False
    """Whether a local folder's digest covers sentence-transformers' sub-folders. The hub's does."""
    stored: str | None = None
    """For a registered model, the artifact with its export, which any worker can open."""
    card_digest: str | None = None
    """For a model that corpusmill exported, the digest of its `ExportConfig` file."""

    def folder(self) -> Path:
        """The model's files on this machine, downloaded on first use."""
        if self.hub_files:
            return self._from_hub(self.hub_files)
        if self.stored:
            return Store.from_environment().open(self.stored).fetch(MODEL)
        options = {"with_code": self.with_code, "with_modules": self.with_modules}
        if self.in_folder(Path(self.location), **options) != self:
            raise InputError(f"model.base: {self.location} changed during the run. Run it again.")
        return Path(self.location)

    def config_folder(self) -> Path:
        """A folder with the `ExportConfig`. From a store or the hub, no weights are fetched."""
        if self.stored:
            return (
                Store.from_environment()
                .open(self.stored)
                .fetch(f"{MODEL}/{EXPORT_SUBFOLDER}")
                .parent
            )
        if self.hub_files:
            shipped = [name for name in self.hub_files if name.startswith(f"{EXPORT_SUBFOLDER}/")]
            return self._from_hub([CONFIG_FILE, *shipped])
        return self.folder()

    def config(self) -> dict[str, Any]:
        """The model's config.json. This downloads no weights, so `plan` can call it."""
        if self.stored:
            export = Store.from_environment().open(self.stored)
            return dict(export.read_json(f"{MODEL}/{CONFIG_FILE}"))
        folder = self._from_hub([CONFIG_FILE]) if self.hub_files else Path(self.location)
        return dict(json.loads((folder / CONFIG_FILE).read_bytes()))

    def conventions(self) -> EmbeddingConfig | None:
        """What its sentence-transformers files say, if it has any. This downloads no weights."""
        folder = Path(self.location)
        if self.stored:
            export = Store.from_environment().open(self.stored)
            for name in export.under(MODEL):
                if name.endswith(".json"):
                    export.fetch(name)
            folder = export.fetch(f"{MODEL}/{CONFIG_FILE}").parent
        elif self.hub_files:
            folder = self._from_hub([name for name in self.hub_files if name.endswith(".json")])
        try:
            return EmbeddingConfig.read(folder) if (folder / "modules.json").is_file() else None
        except InputError as error:
            raise InputError(f"model.base: {self.location} cannot be used. {error}") from error

    def _from_hub(self, files: Collection[str]) -> Path:
        # The files may have been downloaded for an earlier commit, and the hub be out of reach.
        for snapshot in hub.cached_snapshots(self.location):
            if digest_json(hub.cached_hashes(snapshot, self.hub_files)) == self.digest:
                return snapshot
        return hub.download(self.location, self.commit or self.digest, files)

    @classmethod
    def in_folder(
        cls, folder: Path, *, with_code: bool = False, with_modules: bool = False
    ) -> Self:
        if not (folder / CONFIG_FILE).is_file():
            raise InputError(
                f"model.base: {folder} has no config.json. "
                "Name a folder that transformers' save_pretrained wrote."
            )
        if (runtime := runtime_of(folder)) != TORCH:
            raise InputError(
                f"{folder} is a model in {runtime}, and a base or a teacher needs torch's weights. "
                "Name the folder that `corpusmill export` wrote, not its sub-folder, or NAME@ALIAS."
            )
        present = [file.name for file in folder.iterdir() if file.is_file()]
        names = local_files(present, with_code=with_code)
        if (folder / TRAINED_ON).is_file():
            names += (TRAINED_ON,)
        if with_modules:
            files = (file for file in folder.glob("*/*") if file.is_file())
            names += module_files(file.relative_to(folder).as_posix() for file in files)
        digests = {name: digest_file(folder / name) for name in names}
        config = digest_file(folder / EXPORT_CONFIG) if is_export(folder) else None
        return cls(
            location=str(folder),
            digest=digest_json(digests),
            card_digest=config,
            with_code=with_code,
            with_modules=with_modules,
        )
