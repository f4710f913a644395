"""Pinning `model.base` to exact content, once a run."""

import json
import logging
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from corpusmill.card import CARD, MODEL, TRAINED_ON, is_export
from corpusmill.digests import digest_file, digest_json
from corpusmill.errors import InputError
from corpusmill.store import Store
from corpusmill.transforms.shipping import SHIPPED

logger = logging.getLogger(__name__)

_CONFIG = "config.json"
_HUB_TIMEOUT_SECONDS = 10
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

    @classmethod
    def resolve(cls, base: str, store: Store) -> Self:
        if Path(base).is_absolute():
            return cls._in_folder(Path(base))
        if "@" in base:
            return cls._registered(base, store)
        return cls._on_hub(base, store)

    def folder(self) -> Path:
        """The model's files on this machine, downloaded on first use."""
        if self.hub_files:
            files = [self._download(name) for name in self.hub_files]
            return files[0].parent
        if self.stored:
            return Store.from_environment().open(self.stored).fetch(MODEL)
        if self._in_folder(Path(self.location)) != self:
            raise InputError(f"model.base: {self.location} changed during the run. Run it again.")
        return Path(self.location)

    def card_folder(self) -> Path:
        """An export's folder with its card, for which an object store sends no weights."""
        if self.stored:
            return Store.from_environment().open(self.stored).fetch(f"{MODEL}/{SHIPPED}").parent
        return self.folder()

    def config(self) -> dict[str, Any]:
        if self.stored:
            return dict(Store.from_environment().open(self.stored).read_json(f"{MODEL}/{_CONFIG}"))
        path = self._download(_CONFIG) if self.hub_files else Path(self.location, _CONFIG)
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
    def _last_known(cls, name: str, store: Store) -> Self | None:
        from huggingface_hub import try_to_load_from_cache

        if known := store.read_note("hub commit", name):
            return cls.model_validate(known)
        config = try_to_load_from_cache(name, _CONFIG)
        if not isinstance(config, str):
            return None
        snapshot = Path(config).parent  # Named after its commit.
        files = _model_files([file.name for file in snapshot.iterdir()])
        return cls(location=name, digest=snapshot.name, hub_files=files)

    @classmethod
    def _registered(cls, reference: str, store: Store) -> Self:
        from corpusmill.tracking.registry import fetch_model

        export = store.open(str(fetch_model(reference, store).parent))
        files = {name.removeprefix(f"{MODEL}/"): d for name, d in export.under(MODEL).items()}
        names = [*_model_files(list(files)), *{TRAINED_ON} & set(files)]
        digest = digest_json({name: files[name] for name in names})
        return cls(
            location=reference, digest=digest, stored=export.name, card_digest=files.get(CARD)
        )

    @classmethod
    def _in_folder(cls, folder: Path) -> Self:
        if not (folder / _CONFIG).is_file():
            raise InputError(
                f"model.base: {folder} has no config.json. "
                "Name a folder that transformers' save_pretrained wrote."
            )
        names = _model_files([file.name for file in folder.iterdir() if file.is_file()])
        names += (TRAINED_ON,) * (folder / TRAINED_ON).is_file()
        digests = {name: digest_file(folder / name) for name in names}
        card = digest_file(folder / CARD) if is_export(folder) else None
        return cls(location=str(folder), digest=digest_json(digests), card_digest=card)

    @classmethod
    def _on_hub(cls, name: str, store: Store) -> Self:
        from huggingface_hub import model_info
        from huggingface_hub.errors import HfHubHTTPError, HFValidationError

        try:
            info = model_info(name, timeout=_HUB_TIMEOUT_SECONDS)
        except Exception as error:
            malformed = isinstance(error, HFValidationError)
            if not malformed and (known := cls._last_known(name, store)):
                logger.warning("The hub did not answer for %s: using its last known commit.", name)
                return known
            refused = isinstance(error, HfHubHTTPError) and (
                error.response.status_code in (401, 403, 404)
            )
            if refused or malformed:
                raise InputError(
                    f"model.base: '{name}' is neither a folder nor a model on the Hugging Face "
                    "hub. Check the spelling; a private model needs HF_TOKEN."
                ) from error
            raise ConnectionError(
                f"The Hugging Face hub did not answer for {name}, which has not been used here "
                "before. Go online once, or give `model.base` a folder."
            ) from error
        files = _model_files([sibling.rfilename for sibling in info.siblings or ()])
        if _CONFIG not in files:
            raise InputError(f"model.base: {name} has no config.json, so is no transformers model.")
        pinned = cls(location=name, digest=str(info.sha), hub_files=files)
        store.write_note("hub commit", name, value=pinned.model_dump())
        return pinned


def _model_files(names: list[str]) -> tuple[str, ...]:
    """What transformers loads. Repositories also hold the same weights for other frameworks."""
    names = [name for name in names if "/" not in name]
    weights = [n for n in names if n.startswith("model") and n.endswith(".safetensors")] or [
        n for n in names if n.startswith("pytorch_model") and n.endswith(".bin")
    ]
    return tuple(sorted(weights + [name for name in names if name.endswith(_SUPPORT_FILES)]))
