"""Choosing the confidence below which a classifier abstains, so that its precision holds.

The lowest threshold that looks good enough on the validation rows would miss the target on new
rows about half of the time. Here a threshold must pass an exact binomial test. Trying many tests
would let one pass by luck, so they run in a fixed order, from strict to lenient, and stop at the
first failure (Angelopoulos et al., "Learn then Test", 2021). One early mistake would stop that at
once, so the risk is split among a few starting points.
"""

import math

import numpy as np

from corpusmill.objectives.text_classification.calibration import Abstention

RISK = 0.05
"""The chance that the chosen threshold's true precision is below the target."""
_MAX_STARTS = 4
_LAST_START = 0.75


def inputs_needed(precision: float, risk: float = RISK) -> int:
    """The fewest answers that can show this precision, if every one of them is right."""
    return math.ceil(math.log(risk) / math.log(precision))


def choose_threshold(confidence: np.ndarray, is_right: np.ndarray, precision: float) -> Abstention:
    """Each position is one distinct validation input."""
    from scipy.stats import binom

    order = np.argsort(-confidence, kind="stable")
    order = order[np.isfinite(confidence[order])]
    ranked, right = confidence[order], np.cumsum(is_right[order])
    # A threshold cannot separate inputs of equal confidence.
    sizes = np.flatnonzero(np.diff(ranked, append=-np.inf)) + 1
    p_values = binom.sf(right[sizes - 1] - 1, sizes, precision)
    starts = _starts(len(ranked), precision)
    new_risk = RISK / len(starts)
    answered, risk = 0, 0.0
    for size, p_value in zip(sizes.tolist(), p_values.tolist(), strict=True):
        while starts and starts[0] <= size:
            starts.pop(0)
            risk += new_risk
        # A test that passes hands its risk on to the next, and one that fails has spent it.
        if risk and p_value <= risk:
            answered = size
        else:
            risk = 0.0
    if not answered:
        return Abstention(precision=precision, threshold=None, answered=0, right=0)
    return Abstention(
        precision=precision,
        threshold=float(ranked[answered - 1]),
        answered=answered,
        right=int(right[answered - 1]),
    )


def _starts(inputs: int, precision: float) -> list[int]:
    """The numbers of answers at which the tests start. They must not depend on the labels."""
    last = _LAST_START * inputs
    for count in range(_MAX_STARTS, 1, -1):
        first = inputs_needed(precision, RISK / count)
        if first * count <= last:
            return [round(size) for size in np.linspace(first, last, count)]
    # Few inputs leave room for one start. Halfway, it may still allow for a mistake.
    return [max(inputs_needed(precision), inputs // 2)]
