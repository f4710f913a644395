"""Choosing the rows to label from a classifier's outputs: uncertain, in scope and varied."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from corpusmill.api.suggest.scope import weights_from_pool
from corpusmill.evaluation.input_summary.stored import unit_length

# Less than any row in scope is worth.
_LAST_RESORT = 1e-20


class Outputs(NamedTuple):
    """What the model gave, with a row for each input."""

    logits: np.ndarray
    """After calibration."""
    vectors: np.ndarray
    thresholds: np.ndarray | None = None
    """Multi-label: the probability above which each class is predicted."""


def choose(outputs: Outputs, count: int, in_scope: np.ndarray | None = None) -> list[int]:
    """The positions of at most `count` rows, the most useful first.

    `in_scope` is a mask, for a pool that is known to have rows out of scope.
    """
    worth = _worth(outputs) if in_scope is None else _worth_in_mixed_pool(outputs, in_scope)
    # Without their mean, because some encoders give all texts nearly the same direction.
    vectors = unit_length(outputs.vectors - outputs.vectors.mean(0)).astype(np.float32)
    nearest_chosen = np.zeros(len(worth))
    chosen: list[int] = []
    for _ in range(min(count, len(worth))):
        gain = worth * (1 - nearest_chosen)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        nearest_chosen = np.maximum(nearest_chosen, vectors @ vectors[chosen[-1]])
    return chosen


def _worth(outputs: Outputs) -> np.ndarray:
    is_multi = outputs.thresholds is not None
    weights = weights_from_pool(outputs.logits, outputs.vectors, is_multi=is_multi)
    # Ranks, because a good model's doubts span many orders of magnitude.
    return np.asarray(_ranks(_uncertainty(outputs)) ** 2 * weights)


def _worth_in_mixed_pool(outputs: Outputs, in_scope: np.ndarray) -> np.ndarray:
    """The other rows come last, and the least uncertain of them first: those may be in scope."""
    uncertainty = _uncertainty(outputs)
    worth = _ranks(-uncertainty) * _LAST_RESORT
    worth[in_scope] = _ranks(uncertainty[in_scope]) ** 2
    if outputs.thresholds is None:
        # A hard row fits two classes well. One that is out of scope fits both equally badly.
        logits = outputs.logits[in_scope]
        worth[in_scope] *= _ranks(np.sort(logits, axis=1)[:, -2] - logits.mean(1))
    return np.asarray(worth)


def _uncertainty(outputs: Outputs) -> np.ndarray:
    """Minus the distance, in logits, to the nearest other answer."""
    if outputs.thresholds is not None:
        limits = np.clip(outputs.thresholds, 1e-6, 1 - 1e-6)
        return np.asarray(-np.abs(outputs.logits - np.log(limits / (1 - limits))).min(1))
    second, best = np.sort(outputs.logits, axis=1)[:, -2:].T
    return np.asarray(second - best)


def _ranks(values: np.ndarray) -> np.ndarray:
    """Above 0 for the lowest value, and 1 for the highest."""
    return np.asarray(rankdata(values) / len(values))
