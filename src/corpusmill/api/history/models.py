"""A model that a user names on the command line, with its model card."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from corpusmill.api.trained_model import find_export
from corpusmill.config.sections import Evaluate
from corpusmill.evaluation.custom_metrics import NO_METRICS, CustomMetrics, load_metrics
from corpusmill.evaluation.results import Result
from corpusmill.inference.predictor import Predictor
from corpusmill.models.formats import TORCH, runtime_of
from corpusmill.models.layout import is_export
from corpusmill.store import Store
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.fetching import fetch_version, look_up
from corpusmill.tracking.version import Version
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from corpusmill.tracking.registry import ModelRegistry

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NamedModel:
    name: str
    """What messages call it."""
    folder: Path
    card: dict[str, Any]
    """Empty for a folder, and for a version that has no card."""
    version: Version | None = None
    registered_as: str | None = None
    """NAME@3."""

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.folder, version=self.registered_as)

    @property
    def recipe(self) -> dict[str, Any]:
        return self.card.get("settings") or {}

    @cached_property
    def custom_metrics(self) -> CustomMetrics:
        """The recipe's `evaluate.metrics`, whose code is no part of a version."""
        try:
            return load_metrics(Evaluate(metrics=self.recipe.get("evaluate", {}).get("metrics")))
        except InputError as error:
            cause = str(error).partition(" Put its module")[0]
            logger.warning(
                "%s To score the recipe's own metrics, add its folder to PYTHONPATH.", cause
            )
            return NO_METRICS

    def deciding_metric(self, results: Sequence[Result]) -> str:
        objective = self.predictor.config.objective()
        named = self.recipe.get("evaluate", {}).get("metric")
        if named in (*objective.reported_metrics(), *self.custom_metrics):
            return str(named)
        return objective.deciding_metric([result.case for result in results])


def open_model(model: str, runtime: str | None = None) -> NamedModel:
    """An export's folder, NAME@ALIAS or NAME@3. `runtime` picks one of its formats."""
    if Path(model).is_dir() or "@" not in model:
        return NamedModel(model, find_export(model, runtime), {})
    from corpusmill.tracking.registry import ModelRegistry

    store = Store.from_environment()
    version = look_up(model, store)
    with mlflow_failures():
        return open_version(ModelRegistry(model.rpartition("@")[0], store), version, runtime)


def open_torch_model(model: str) -> NamedModel:
    """Like `open_model`, but a converted model's folder stands for the export that it is in.

    Only that has hidden layers to read, the hashes of its training rows, and their summary.
    """
    opened = open_model(model)
    if (runtime := runtime_of(opened.folder)) == TORCH:
        return opened
    folder = opened.folder.resolve()
    if folder.name == runtime and is_export(folder.parent):
        return open_model(str(folder.parent))
    raise InputError(
        f"{model} is a model in {runtime}, which does not know the rows that it trained on. Give "
        "the whole export, or NAME@ALIAS."
    )


def open_version(
    registry: "ModelRegistry", version: Version, runtime: str | None = None
) -> NamedModel:
    folder = fetch_version(registry.name, version, registry.store, runtime or TORCH)
    card = yaml.safe_load(registry.card(version) or "{}")
    registered_as = f"{registry.name}@{version.number}"
    return NamedModel(f"version {version.number}", folder, card, version, registered_as)
