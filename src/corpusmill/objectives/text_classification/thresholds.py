"""Choosing the probability above which a multi-label classifier predicts each class."""

import numpy as np

from corpusmill.objectives.text_classification.answers import DEFAULT_THRESHOLD


def choose_thresholds(probabilities: np.ndarray, gold: np.ndarray) -> list[float]:
    return [DEFAULT_THRESHOLD] * gold.shape[1]
