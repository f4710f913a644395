"""Choosing the rows to label from a classifier's outputs: uncertain, in scope and varied."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import rankdata
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

_NEIGHBOURS = 10
# In a smaller pool, a row's neighbours say little about it.
_MIN_ROWS_FOR_SCOPE = 100
# With fewer classes, an input of no class gets logits as large as any other.
_MIN_CLASSES_FOR_ENERGY = 10
# In standard deviations. Banking77 alone splits at under 3, and among other topics at about 5.
_MIN_SEPARATION = 3.5
_SURE_FRACTION, _MAX_SURE_ROWS = 0.12, 300
# As a fraction of the usual distance between two rows that the model is sure of. Nine in ten
# Banking77 rows are nearer than this to such a row, and most rows on other topics are not.
_MAX_DISTANCE, _DISTANCE_SOFTNESS = 0.7, 0.025
# As a fraction of the mean distance between any two rows.
_COPY_DISTANCE = 0.05


class Outputs(NamedTuple):
    """What the model gave, with a row for each input."""

    logits: np.ndarray
    """After calibration."""
    vectors: np.ndarray
    thresholds: np.ndarray | None = None
    """Multi-label: the probability above which each class is predicted."""


def choose(outputs: Outputs, count: int) -> list[int]:
    """The positions of at most `count` rows, the most useful first."""
    # Ranks, because a good model's doubts span many orders of magnitude.
    worth = _ranks(_uncertainty(outputs)) ** 2 * _scope_weights(outputs)
    # Without their mean, because some encoders give all texts nearly the same direction.
    vectors = _unit(outputs.vectors - outputs.vectors.mean(0))
    nearest_chosen = np.zeros(len(worth))
    chosen: list[int] = []
    for _ in range(min(count, len(worth))):
        gain = worth * (1 - nearest_chosen)
        gain[chosen] = -np.inf
        chosen.append(int(gain.argmax()))
        nearest_chosen = np.maximum(nearest_chosen, vectors @ vectors[chosen[-1]])
    return chosen


def _uncertainty(outputs: Outputs) -> np.ndarray:
    """Minus the distance, in logits, to the nearest other answer."""
    if outputs.thresholds is not None:
        limits = np.clip(outputs.thresholds, 1e-6, 1 - 1e-6)
        return np.asarray(-np.abs(outputs.logits - np.log(limits / (1 - limits))).min(1))
    second, best = np.sort(outputs.logits, axis=1)[:, -2:].T
    return np.asarray(second - best)


def _scope_weights(outputs: Outputs) -> np.ndarray:
    """From 0 for a row that seems to be of none of the model's classes, to 1."""
    logits, vectors = outputs.logits, _unit(outputs.vectors)
    if len(logits) < _MIN_ROWS_FOR_SCOPE:
        return np.ones(len(logits))
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(vectors)
    neighbours = search.kneighbors(vectors, return_distance=False)
    if outputs.thresholds is not None:
        return _near_sure_rows(logits.max(1), vectors, neighbours)
    energy = logsumexp(logits - logits.mean(1, keepdims=True), axis=1)
    weights = _near_sure_rows(energy, vectors, neighbours)
    if logits.shape[1] >= _MIN_CLASSES_FOR_ENERGY:
        weights *= _in_high_energy_group(energy, logits.argmax(1), neighbours)
    return weights


def _near_sure_rows(
    confidence: np.ndarray, vectors: np.ndarray, neighbours: np.ndarray
) -> np.ndarray:
    """Near 0 for a row that is unlike all of those which the model is surest of."""
    # Copies of one form letter come last, or they alone could define the scope.
    to_last_neighbour = 1 - (vectors * vectors[neighbours[:, -1]]).sum(1)
    is_copy = to_last_neighbour < _COPY_DISTANCE * (1 - np.square(vectors.mean(0)).sum())
    sure = np.lexsort((-confidence, is_copy))[: round(_SURE_FRACTION * len(vectors))]
    sure = sure[:: math.ceil(len(sure) / _MAX_SURE_ROWS)]
    distances = 1 - vectors @ vectors[sure].T
    usual = max(float(np.median(distances[sure])), 1e-6)
    distances[sure, np.arange(len(sure))] = np.inf
    own = np.sort(distances, axis=1)[:, :3].mean(1).astype(float) / usual
    smoothed = (own + own[neighbours].mean(1)) / 2
    # Even if the sure rows are all alike, as many rows again count as near them.
    limit = max(_MAX_DISTANCE, float(np.quantile(smoothed, 2 * _SURE_FRACTION)))
    weights = expit((limit - smoothed) / _DISTANCE_SOFTNESS)
    return np.asarray(np.maximum(weights, 1e-9))


def _in_high_energy_group(
    energy: np.ndarray, guesses: np.ndarray, neighbours: np.ndarray
) -> np.ndarray:
    """If the rows fall into two clear groups by the size of their logits, near 0 for the low one.

    A hard row has low energy among rows with high. Out of scope, its neighbours are low too.
    """
    around = np.log(energy)[neighbours].mean(1)[neighbours].mean(1)
    if around.std() < 1e-6:
        return np.ones(len(energy))
    values = ((around - around.mean()) / around.std())[:, None]
    mixture = GaussianMixture(
        2,
        covariance_type="tied",
        means_init=[[values.min()], [np.quantile(values, 0.9)]],
        weights_init=[0.5, 0.5],
        precisions_init=[[1.0]],
        random_state=0,
    ).fit(values)
    low, high = mixture.means_[:, 0]
    in_high_group = mixture.predict_proba(values)[:, 1]
    are_two_groups = high - low >= _MIN_SEPARATION * np.sqrt(mixture.covariances_[0, 0])
    # Many easy rows of a few classes, such as one form letter, do not put the rest out of scope.
    has_most_classes = 2 * len(set(guesses[in_high_group > 0.5])) >= len(set(guesses))
    if are_two_groups and has_most_classes:
        return np.asarray(in_high_group**4)
    return np.ones(len(energy))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Above 0 for the lowest value, and 1 for the highest."""
    return np.asarray(rankdata(values) / len(values))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
