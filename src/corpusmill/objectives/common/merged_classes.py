"""The probabilities of an older model, after `labels.map` has merged or dropped its classes."""

from collections.abc import Sequence

import numpy as np

RENAMED_OUTPUTS = "renamed_outputs"
"""The key in a rival's task config of the class that each of its outputs now stands for."""


class MergedClasses:
    def __init__(self, outputs: Sequence[str | None]) -> None:
        """`outputs` has the class of each of the model's outputs; None for a dropped one."""
        self.names = list(dict.fromkeys(name for name in outputs if name is not None))
        ids = {name: number for number, name in enumerate(self.names)}
        self._kept = [position for position, name in enumerate(outputs) if name is not None]
        self._ids = [ids[name] for name in outputs if name is not None]
        self._is_unchanged = len(self.names) == len(outputs)

    def add_up(self, by_output: np.ndarray) -> np.ndarray:
        """A column for each of `names`: the sum of its outputs' columns."""
        return self._combine(np.add, 0, by_output)

    def largest(self, by_output: np.ndarray) -> np.ndarray:
        return self._combine(np.maximum, -np.inf, by_output)

    def pool_logits(self, by_output: np.ndarray) -> np.ndarray:
        """Logits whose softmax shares the probability of dropped outputs among `names`."""
        return self._combine(np.logaddexp, -np.inf, by_output)

    def _combine(self, operation: np.ufunc, start: float, by_output: np.ndarray) -> np.ndarray:
        if self._is_unchanged:
            return by_output
        by_class = np.full((len(by_output), len(self.names)), start, by_output.dtype)
        operation.at(by_class.T, self._ids, by_output.T[self._kept])
        return by_class
