"""A trained model, as programs outside corpusmill see it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from corpusmill.evaluation.predictor import Predictor, find_export


class TrainedModel:
    def __init__(self, export: Path) -> None:
        self._predictor = Predictor(export)

    def predict(self, inputs: Iterable[Any], corpus: str | None = None) -> list[dict[str, Any]]:
        """An answer for each input: a text, a list of tokens or messages, or a mapping by role.

        `corpus` picks the prefix and the languages, where the model's corpora differ in them.
        """
        return self._predictor.predict(inputs, corpus)


def load_model(model: str | Path) -> TrainedModel:
    """The export in a folder, or the registered one named NAME@ALIAS."""
    return TrainedModel(find_export(model))
