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


def choose_threshold(
    confidence: np.ndarray, is_right: np.ndarray, precision: float, groups: np.ndarray | None = None
) -> Abstention:
    """Each position is one distinct validation input. `groups` has its `holdout.group_by`."""
    from scipy.special import betainc

    order = np.argsort(-confidence, kind="stable")
    order = order[np.isfinite(confidence[order])]
    ranked, right = confidence[order], np.cumsum(is_right[order])
    # A threshold cannot separate inputs of equal confidence.
    sizes = np.flatnonzero(np.diff(ranked, append=-np.inf)) + 1
    hits = right[sizes - 1]
    effect = 1.0 if groups is None else _design_effect(is_right, groups)
    # The binomial's upper tail, in the form that also takes counts that are not whole.
    p_values = betainc(hits / effect, (sizes - hits) / effect + 1, precision)
    starts = [size * effect for size in _starts(int(len(ranked) / effect), precision)]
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


def _design_effect(is_right: np.ndarray, groups: np.ndarray) -> float:
    """How many inputs give the evidence of one, where the mistakes cluster in groups.

    It is the variance of the accuracy with groups as the units, over that with inputs as the units.
    """
    distinct, group_of_input = np.unique(groups, return_inverse=True)
    if len(distinct) < 2 or is_right.all() or not is_right.any():
        return 1.0
    residuals = is_right - is_right.mean()
    by_group = np.bincount(group_of_input, residuals)
    return max(1.0, float(len(by_group) * by_group.var(ddof=1) / np.square(residuals).sum()))


def _starts(inputs: int, precision: float) -> list[int]:
    """The numbers of answers at which the tests start, fixed before any test is seen."""
    last = _LAST_START * inputs
    for count in range(_MAX_STARTS, 1, -1):
        first = inputs_needed(precision, RISK / count)
        if first * count <= last:
            sizes = np.linspace(first, last, count)
            return [_nearest_step(size, inputs, precision, RISK / count) for size in sizes]
    # Few inputs leave room for one start.
    return [_nearest_step(inputs / 2, inputs, precision, RISK)]


def _nearest_step(size: float, inputs: int, precision: float, risk: float) -> int:
    """The nearest number of answers at which the test allows for one more mistake.

    Between two of these, more answers only give more chances to fail.
    """
    from scipy.stats import nbinom

    # At the target precision, the n-th mistake comes later than `steps[n - 1]` with chance `risk`.
    mistakes = np.arange(1, inputs * (1 - precision) + 2)
    steps = mistakes + nbinom.isf(risk, mistakes, 1 - precision)
    steps = steps[steps <= inputs]
    return int(steps[np.abs(steps - size).argmin()]) if len(steps) else inputs
