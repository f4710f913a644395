"""A model that a user names on the command line, with its model card."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from corpusmill.api.trained_model import find_export
from corpusmill.inference.predictor import Predictor
from corpusmill.models.layout import MODEL
from corpusmill.store import Store
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.version import Version

if TYPE_CHECKING:
    from corpusmill.tracking.registry import ModelRegistry


@dataclass(frozen=True)
class NamedModel:
    name: str
    """What messages call it."""
    folder: Path
    card: dict[str, Any]
    """Empty for a folder, and for a version that has no card."""
    version: Version | None = None

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.folder)

    @property
    def recipe(self) -> dict[str, Any]:
        return self.card.get("settings") or {}


def open_model(model: str) -> NamedModel:
    """An export's folder, NAME@ALIAS or NAME@3."""
    if Path(model).is_dir() or "@" not in model:
        return NamedModel(model, find_export(model), {})
    from corpusmill.tracking.registry import ModelRegistry

    name, _, which = model.rpartition("@")
    with mlflow_failures():
        registry = ModelRegistry.existing(name, Store.from_environment())
        return open_version(registry, registry.named(which))


def open_version(registry: "ModelRegistry", version: Version) -> NamedModel:
    folder = registry.export(version).folder / MODEL
    card = yaml.safe_load(registry.card(version) or "{}")
    return NamedModel(f"version {version.number}", folder, card, version)
