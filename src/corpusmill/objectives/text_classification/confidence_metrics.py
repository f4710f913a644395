"""The metrics of a classifier's scores and of its abstention."""

from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np

from corpusmill.objectives.common.scoring import AbsoluteSum, Case, Scorer

METRICS = (
    "calibration_error",
    "coverage",
    "selective_accuracy",
    "in_scope_selective_accuracy",
    "out_of_scope_recall",
)
CONFIDENCE = "confidence"
"""The key in `Case.measures` of what abstention goes by."""
_BINS = 15
_CURVE_POINTS = 200


def scorer(
    metric: str, cases: Sequence[Case], is_right: Sequence[bool], classes: Collection[str]
) -> Scorer:
    """`classes` are those that the model has learnt. A metric that does not apply is NaN."""
    needed = "score" if metric == "calibration_error" else "abstain"
    if not all(needed in case.measures for case in cases):
        return lambda at: float("nan")
    out_of_scope = _are_out_of_scope(cases, classes)
    if metric == "calibration_error":
        # A score divides the probability among the model's classes, so it presumes that one fits.
        return _calibration_error(cases, ~out_of_scope)
    answered = np.array([not case.measures["abstain"] for case in cases], bool)
    if metric == "coverage":
        return _mean_among(answered, np.ones(len(cases), bool))
    if metric == "selective_accuracy":
        return _mean_among(np.array(is_right, bool), answered)
    if metric == "out_of_scope_recall":
        return _mean_among(~answered, out_of_scope)
    accuracy = _mean_among(np.array(is_right, bool), answered & ~out_of_scope)
    # Without out-of-scope rows it would only repeat `selective_accuracy`.
    return lambda at: accuracy(at) if out_of_scope[at].any() else float("nan")


def precision_curves(
    cases: Sequence[Case], is_right: Sequence[bool], classes: Collection[str]
) -> list[dict[str, Any]]:
    """A curve for all rows and, if some are out of scope, another for the rest."""
    if not all(CONFIDENCE in case.measures for case in cases):
        return []
    out_of_scope = _are_out_of_scope(cases, classes)
    subsets = {"all": np.arange(len(cases))}
    if out_of_scope.any() and not out_of_scope.all():
        subsets["in scope"] = np.flatnonzero(~out_of_scope)
    confidence = np.array([case.measures[CONFIDENCE] for case in cases], float)
    answered = np.array([case.measures.get("abstain") is False for case in cases])
    right = np.array(is_right, bool)
    return [
        {"name": name, **_curve(confidence[at], right[at], answered[at])}
        for name, at in subsets.items()
    ]


def in_scope(cases: Sequence[Case], classes: Collection[str]) -> list[Case]:
    return list(compress(cases, ~_are_out_of_scope(cases, classes)))


def _curve(confidence: np.ndarray, right: np.ndarray, answered: np.ndarray) -> dict[str, Any]:
    """`points` are [coverage, precision] at falling thresholds; `chosen` is at the model's own."""
    rows = len(right)
    hits = np.cumsum(right[np.argsort(-confidence, kind="stable")])
    sizes = np.unique(np.ceil(np.arange(1, _CURVE_POINTS + 1) * rows / _CURVE_POINTS).astype(int))
    points = np.column_stack([sizes / rows, hits[sizes - 1] / sizes]).round(4).tolist()
    chosen = [float(answered.mean()), float(right[answered].mean())] if answered.any() else None
    return {"rows": rows, "points": points, "chosen": chosen}


def _calibration_error(cases: Sequence[Case], counts: np.ndarray) -> Scorer:
    """The expected calibration error (ECE) of `score`, over bins of equal width."""
    scores = np.array([case.measures["score"] for case in cases], float)
    gaps = scores - np.array([_best_class(case) in _gold(case) for case in cases])
    bins = np.minimum(np.nan_to_num(scores) * _BINS, _BINS - 1).astype(int)

    def gap_by_bin(at: np.ndarray) -> np.ndarray:
        at = at[counts[at]]
        if not len(at):
            return np.full(_BINS, np.nan)
        return np.bincount(bins[at], gaps[at], minlength=_BINS) / len(at)

    return AbsoluteSum(gap_by_bin)


def _best_class(case: Case) -> str:
    if isinstance(case.prediction, list):
        return str(case.measures["ranking"][0][0])
    return str(case.prediction)


def _gold(case: Case) -> list[str]:
    return case.reference if isinstance(case.reference, list) else [case.reference]


def _are_out_of_scope(cases: Sequence[Case], classes: Collection[str]) -> np.ndarray:
    """The rows that have classes, but none that the model has learnt."""
    known = set(classes)
    return np.array([bool(gold) and known.isdisjoint(gold) for gold in map(_gold, cases)], bool)


def _mean_among(values: np.ndarray, counts: np.ndarray) -> Scorer:
    def score(at: np.ndarray) -> float:
        counted = values[at][counts[at]]
        return float(counted.mean()) if len(counted) else float("nan")

    return score
