"""A trained model, as programs outside corpusmill see it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.inference.predictor import Predictor
from corpusmill.models.formats import TORCH, choose_runtime, folders_by_runtime
from corpusmill.store import Store
from corpusmill.tracking.fetching import fetch_version, look_up
from corpusmill.utils.errors import InputError


class TrainedModel:
    def __init__(
        self, export: Path, *, probabilities: bool = False, version: str | None = None
    ) -> None:
        self._predictor = Predictor(export, version=version)
        if probabilities:
            self._predictor.add_probabilities()

    def predict(
        self, inputs: Iterable[Any], corpus: str | None = None, *, input_type: str | None = None
    ) -> list[dict[str, Any]]:
        """An answer for each input: a text, a list of tokens or messages, or a mapping by role.

        `corpus` picks the prefix and the languages, where the model's corpora differ in them.
        `input_type` tells an embedding model whether each text is a "query" or a "document".
        """
        predictor = self._predictor
        if input_type is not None:
            shape = predictor.shape.with_type(input_type)
            inputs = map(shape.record, [inputs] if isinstance(inputs, str | Mapping) else inputs)
        return predictor.predict(inputs, corpus)


def load_model(
    model: str | Path, *, probabilities: bool = False, runtime: str | None = None
) -> TrainedModel:
    """The export in a folder, or the registered one named NAME@ALIAS.

    With `probabilities`, a classifier's answers also have the probability of every class.
    `runtime` is `torch`, or a format that shipped with the model: `onnx` or `ctranslate2`.
    """
    folder, version = locate_export(model, runtime)
    return TrainedModel(folder, probabilities=probabilities, version=version)


class FoundExport(NamedTuple):
    folder: Path
    version: str | None = None
    """NAME@3, for a registered model."""


def find_export(model: str | Path, runtime: str | None = None) -> Path:
    return locate_export(model, runtime).folder


def locate_export(model: str | Path, runtime: str | None = None) -> FoundExport:
    """The folder that has the export for `runtime`, of a folder or of NAME@ALIAS.

    Without a runtime, that is the folder itself, or a registered model's torch export.
    """
    if Path(model).is_dir():
        if runtime is None:
            return FoundExport(Path(model))
        folders = folders_by_runtime(Path(model))
        return FoundExport(folders[choose_runtime(model, folders, runtime)])
    if Path(model).is_file():
        raise InputError(f"{model} is a file. MODEL, which comes first, is a folder or NAME@ALIAS.")
    if "@" not in str(model):
        raise no_folder_error(model)
    name, store = str(model).rpartition("@")[0], Store.from_environment()
    version = look_up(str(model), store)
    folder = fetch_version(name, version, store, runtime or TORCH)
    return FoundExport(folder, f"{name}@{version.number}")


def no_folder_error(model: str | Path) -> InputError:
    return InputError(
        f"There is no folder {model}. Give an export's folder, or a registered model with its "
        f"alias, as in {Path(model).name}@champion."
    )
