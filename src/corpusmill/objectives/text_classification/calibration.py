"""What a classifier learns from its validation rows. It ships with the model."""

from typing import Literal

import numpy as np
from pydantic import BaseModel


class Abstention(BaseModel, frozen=True):
    precision: float
    """The target of `evaluate.abstain`."""
    threshold: float | None
    """The lowest confidence that is answered. None if no threshold reaches the target."""
    answered: int
    right: int
    """Of the validation inputs, those at or above the threshold, and how many were right."""


class Calibration(BaseModel, frozen=True):
    """The defaults leave a model's outputs as they are."""

    format: Literal[1] = 1
    inputs: int = 0
    """The number of distinct validation inputs that it was fitted on."""
    temperature: float = 1.0
    offsets: list[float] | None = None
    """Multi-label: what is added to each class's logit, after the temperature."""
    thresholds: list[float] | None = None
    """Multi-label: the probability above which each class is predicted."""
    abstention: Abstention | None = None

    def scaled(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(logits / self.temperature + np.array(self.offsets or 0.0))
