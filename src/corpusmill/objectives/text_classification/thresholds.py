"""Choosing the probability above which a multi-label classifier predicts each class."""

import numpy as np

from corpusmill.objectives.text_classification.answers import DEFAULT_THRESHOLD

_CANDIDATES = np.arange(1, 100) / 100
# A class with this many validation rows gets the mean of its own threshold and the shared one.
_ROWS_FOR_HALF_WEIGHT = 3


def choose_thresholds(probabilities: np.ndarray, gold: np.ndarray) -> list[float]:
    """For each class the threshold with the best F1, moved towards the best for all classes.

    The fewer rows a class has, the more its own best threshold is luck, and the further it moves.
    """
    support = gold.sum(0)
    hits, totals = np.zeros((2, len(support), len(_CANDIDATES)))
    for number, rows in enumerate(support):
        predicted = probabilities[:, number, None] > _CANDIDATES
        hits[number] = predicted[gold[:, number]].sum(0)
        totals[number] = predicted.sum(0) + rows
    shared = _best(hits.sum(0), totals.sum(0), DEFAULT_THRESHOLD)
    own = np.array([_best(*counts, shared) for counts in zip(hits, totals, strict=True)])
    weight = support / (support + _ROWS_FOR_HALF_WEIGHT)
    return [round(float(each), 4) for each in weight * own + (1 - weight) * shared]


def _best(hits: np.ndarray, totals: np.ndarray, preferred: float) -> float:
    """The candidate with the highest F1. Of several, the nearest to `preferred`."""
    f1 = 2 * hits / np.maximum(totals, 1)
    tied = _CANDIDATES[f1 == f1.max()]
    return float(tied[np.abs(tied - preferred).argmin()])
