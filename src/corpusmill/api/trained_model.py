"""A trained model, as programs outside corpusmill see it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from corpusmill.inference.predictor import Predictor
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


def load_model(model: str | Path, *, probabilities: bool = False) -> TrainedModel:
    """The export in a folder, or the registered one named NAME@ALIAS.

    With `probabilities`, a classifier's answers also have the probability of every class.
    """
    return TrainedModel(find_export(model), probabilities=probabilities)


def find_export(model: str | Path) -> Path:
    """The folder itself, or that of the registered model named NAME@ALIAS."""
    if Path(model).is_dir():
        return Path(model)
    if "@" not in str(model):
        raise InputError(
            f"There is no folder {model}. Give an export's folder, or a registered model with its "
            f"alias, as in {Path(model).name}@champion."
        )
    from corpusmill.store import Store
    from corpusmill.tracking.registry import fetch_model

    return fetch_model(str(model), Store.from_environment())
