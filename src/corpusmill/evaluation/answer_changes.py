"""How two models' answers differ. `a` and `b` are their results on the same rows, in one order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from corpusmill.evaluation.custom_metrics import CustomMetrics
from corpusmill.evaluation.results import Result, units_of
from corpusmill.evaluation.scores import interval, scorer_of, sign_of
from corpusmill.objectives import Objective
from corpusmill.objectives.common.scoring import Scorer

# Error scores that differ by less come from rounding, or from a task's way of breaking ties.
_SAME_ERROR = 1e-5


def paired_scores(
    objective: Objective, a: Sequence[Result], b: Sequence[Result], custom: CustomMetrics
) -> dict[str, dict[str, Any]]:
    """By metric, both scores, and b minus a with its 95% interval from a paired bootstrap."""
    units, everything, scores = units_of(a), np.arange(len(a)), {}
    for metric in (*objective.reported_metrics(), *custom):
        score_a, score_b = (scorer_of(objective, metric, each, custom) for each in (a, b))
        change = _difference(score_a, score_b)
        if np.isnan(change(everything)):
            continue  # The metric does not apply to these rows.
        bounds = interval(change, units, everything)
        scores[metric] = {
            "a": score_a(everything),
            "b": score_b(everything),
            "change": change(everything),
            "interval": bounds,
            "better": _better(bounds, sign_of(objective, metric, custom)),
        }
    return scores


def row_changes(
    objective: Objective, a: Sequence[Result], b: Sequence[Result]
) -> dict[str, list[int]]:
    """The positions of the rows that `b` fixed, broke, improved and worsened, the clearest first.

    The last two are rows that both get wrong by different amounts, in a task without classes.
    """
    cases = [[result.case for result in each] for each in (a, b)]
    right_a, right_b = (np.array(objective.are_right(each), bool) for each in cases)
    error_a, error_b = (np.array(objective.error_scores(each), float) for each in cases)
    gain = np.zeros(len(a))
    if not objective.classes():
        gain = np.where(right_a | right_b, 0, error_a - error_b)
    return {
        "fixed": _largest(error_a, right_b & ~right_a),
        "broken": _largest(error_b, right_a & ~right_b),
        "improved": _largest(gain, gain > _SAME_ERROR),
        "worsened": _largest(-gain, gain < -_SAME_ERROR),
    }


def class_changes(
    objective: Objective, a: Sequence[Result], b: Sequence[Result]
) -> list[dict[str, Any]]:
    """The classes of the rows whose F1 differs, from the largest loss to the largest gain."""
    before, after = (
        {
            row["class"]: row
            for row in objective.class_scores([r.case for r in each])
            if row["support"]
        }
        for each in (a, b)
    )
    rows = [
        {
            "class": name,
            "support": row["support"],
            "a": row["f1"],
            "b": after[name]["f1"],
            "change": after[name]["f1"] - row["f1"],
        }
        for name, row in before.items()
    ]
    return sorted((row for row in rows if row["change"]), key=lambda row: row["change"])


def _difference(score_a: Scorer, score_b: Scorer) -> Scorer:
    return lambda positions: score_b(positions) - score_a(positions)


def _better(bounds: Sequence[float] | None, sign: int) -> str | None:
    """The better model, "a" or "b", if the interval of the change leaves out zero."""
    if bounds is None or bounds[0] <= 0 <= bounds[1]:
        return None
    return "b" if sign * bounds[0] > 0 else "a"


def _largest(sizes: np.ndarray, chosen: np.ndarray) -> list[int]:
    order = np.argsort(-sizes, kind="stable")
    return list(order[chosen[order]].tolist())
