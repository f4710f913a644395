"""Which rows of a pool belong to none of a classifier's classes.

`in_scope_by_summary` compares the pool with the model's validation inputs. Where that shows
nothing, as for a model with few of them, `weights_from_pool` judges by the pool alone.
"""

import math

import numpy as np
from scipy.special import expit, logsumexp
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors

from corpusmill.api.drift import shifts
from corpusmill.api.drift.checks import FALSE_ALARM_RATE
from corpusmill.evaluation.input_summary.stored import Centres, Reference, unit_length

# The two kinds of row overlap, so this fraction of those in scope is given up too.
_SAFETY_MARGIN = 0.05
# A distance that fewer of the validation inputs are within gives too rough an estimate.
_MIN_WITHIN = 0.2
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


def in_scope_by_summary(
    vectors: np.ndarray, centres: Centres | None, reference: Reference | None
) -> np.ndarray | None:
    """A mask of the rows nearest to the training inputs, as many as seem to be in scope.

    None unless significantly more rows are far from those than validation inputs are.
    """
    if not (centres and reference and reference.distance):
        return None
    distances = centres.distances(vectors)
    tails = list(
        shifts.distribution_shifts(reference.distance, reference.inputs, distances, ["above"])
    )
    # If 50% of valid is within a distance and 15% of the pool, at most 30% of the pool is in scope.
    fractions = [
        (1 - tail.observed) / (1 - tail.expected)
        for tail in shifts.corrected(tails, len(tails))
        if tail.p_value <= FALSE_ALARM_RATE and 1 - tail.expected >= _MIN_WITHIN
    ]
    if not fractions:
        return None
    fraction = min(fractions) * (1 - _SAFETY_MARGIN)
    return np.asarray(distances <= np.quantile(distances, fraction))


def weights_from_pool(logits: np.ndarray, vectors: np.ndarray, *, is_multi: bool) -> np.ndarray:
    """From 0 for a row that seems to be of none of the model's classes, to 1."""
    vectors = unit_length(vectors).astype(np.float32)
    if len(logits) < _MIN_ROWS_FOR_SCOPE:
        return np.ones(len(logits))
    search = NearestNeighbors(n_neighbors=_NEIGHBOURS, algorithm="brute").fit(vectors)
    neighbours = search.kneighbors(vectors, return_distance=False)
    if is_multi:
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
