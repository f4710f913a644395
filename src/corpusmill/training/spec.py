"""The description of one training run, which the training process receives as JSON."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from corpusmill.data.prepared import PreparedData
from corpusmill.models.generation_settings import link_with_clean_settings, replace_settings
from corpusmill.models.lineage import Lineage
from corpusmill.recipe import Recipe
from corpusmill.recipe.champion import Champion
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.store import Artifact, Store
from corpusmill.tokenizer.limits import Lengths

SUMMARY = "training.json"
REFERENCE = "reference"
"""The step that has the margins of DPO's reference model."""

Report = Callable[..., None]
"""Sends an event to the parent process. It takes the event's name, and its fields as keywords."""


class StoppedError(Exception):
    """Training was asked to stop, and has saved a checkpoint."""


class PortableSpec(BaseModel, frozen=True):
    """A training run in terms of the store's artifacts, so that any machine can open it."""

    recipe: Recipe
    task_config: dict[str, Any]
    artifacts: dict[str, str]
    """The names of the artifacts of "transform", "tokenizer" and any "vocab" or `REFERENCE`."""
    tokenizer_subfolder: str
    """Where the model's tokenizer is within its artifact."""
    pinned_base: PinnedBase | None
    pinned_teacher: PinnedBase | None
    champion: Champion | None = None
    """For a warm start. Its weights and tokenizer then take the place of the base's."""
    checkpoints_in_store: Path
    """The folder for checkpoints, relative to the store's root."""
    store_folder: Path | None
    """The job's own store, if it does not use the environment's."""

    @property
    def store(self) -> Store:
        return Store(self.store_folder) if self.store_folder else Store.from_environment()

    def localize(self, artifacts: Mapping[str, Artifact], output: Path) -> "TrainingSpec":
        """Fetch the files of the opened `artifacts` and of the models to this machine."""
        data = PreparedData(artifacts["transform"])
        train, valid = (
            {name: [shard.path for shard in data.shards(split, name)] for name in data.corpora}
            for split in ("train", "valid")
        )
        scratch = output.with_name("scratch")
        scratch.mkdir()
        tokenizer, base = artifacts["tokenizer"].fetch(self.tokenizer_subfolder), None
        if start := self.champion or self.pinned_base:
            trained = bool(self.recipe.train)
            base = link_with_clean_settings(start.folder(), scratch / "base", trained=trained)
        if self.champion and base:
            Lengths.load(tokenizer).save(base)
            tokenizer = base
            # The `evaluate` settings of the champion's recipe must not be handed down.
            lineage = Lineage.read(base)
            assert lineage
            replace_settings(base, lineage.generation)
        return TrainingSpec(
            **dict(self),
            train=train,
            valid=valid,
            vocab=artifacts["vocab"].folder if "vocab" in artifacts else None,
            reference=artifacts[REFERENCE].folder if REFERENCE in artifacts else None,
            tokenizer=tokenizer,
            base=base,
            teacher=self.pinned_teacher.folder() if self.pinned_teacher else None,
            checkpoints=self.store.root / self.checkpoints_in_store,
            scratch=scratch,
            output=output,
        )


class TrainingSpec(PortableSpec, frozen=True):
    """A `PortableSpec` with the paths that its files have on this machine."""

    train: dict[str, list[Path]]
    """The shards of each corpus."""
    valid: dict[str, list[Path]]
    vocab: Path | None
    reference: Path | None = None
    tokenizer: Path
    base: Path | None
    """The model that training starts from; None for a new one from `model.config`."""
    teacher: Path | None
    checkpoints: Path
    scratch: Path
    """A temporary folder on the same file system as `checkpoints`."""
    output: Path
