"""A trained model, as programs outside corpusmill see it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from corpusmill.inference.predictor import Predictor
from corpusmill.models.formats import TORCH, choose_runtime, folders_by_runtime
from corpusmill.store import Store
from corpusmill.tracking.fetching import fetch_model
from corpusmill.utils.errors import InputError


class TrainedModel:
    def __init__(self, export: Path, *, probabilities: bool = False) -> None:
        self._predictor = Predictor(export)
        if probabilities:
            self._predictor.add_probabilities()

    def predict(self, inputs: Iterable[Any], corpus: str | None = None) -> list[dict[str, Any]]:
        """An answer for each input: a text, a list of tokens or messages, or a mapping by role.

        `corpus` picks the prefix and the languages, where the model's corpora differ in them.
        """
        return self._predictor.predict(inputs, corpus)


def load_model(
    model: str | Path, *, probabilities: bool = False, runtime: str | None = None
) -> TrainedModel:
    """The export in a folder, or the registered one named NAME@ALIAS.

    With `probabilities`, a classifier's answers also have the probability of every class.
    `runtime` is `torch`, or a format that shipped with the model: `onnx` or `ctranslate2`.
    """
    return TrainedModel(find_export(model, runtime), probabilities=probabilities)


def find_export(model: str | Path, runtime: str | None = None) -> Path:
    """The folder that has the export for `runtime`, of a folder or of NAME@ALIAS.

    Without a runtime, that is the folder itself, or a registered model's torch export.
    """
    if Path(model).is_dir():
        if runtime is None:
            return Path(model)
        folders = folders_by_runtime(Path(model))
        return folders[choose_runtime(model, folders, runtime)]
    if Path(model).is_file():
        raise InputError(f"{model} is a file. MODEL, which comes first, is a folder or NAME@ALIAS.")
    if "@" not in str(model):
        raise no_folder_error(model)
    return fetch_model(str(model), Store.from_environment(), runtime or TORCH)


def no_folder_error(model: str | Path) -> InputError:
    return InputError(
        f"There is no folder {model}. Give an export's folder, or a registered model with its "
        f"alias, as in {Path(model).name}@champion."
    )
