"""The statistical tests. Each compares the fraction of two samples that has some property."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from scipy import stats

from corpusmill.evaluation.input_summary.stored import Distribution

# With enough inputs any difference is significant, so a shift must also be this large. Cohen's h
# of 0.2, the usual "small effect", is a change from 5% to 10%, or from 50% to 60%.
_MIN_CHANGE, _MIN_COHENS_H = 0.05, 0.2
_MIN_MIX_CHANGE = 0.1
_PERMUTATIONS = 3999

Side = Literal["below", "above"]


class Shift(NamedTuple):
    what: str
    """The inputs that were counted, such as "above 120"."""
    expected: float
    observed: float
    p_value: float
    is_large: bool


def fraction_shift(what: str, before: tuple[int, int], now: tuple[int, int]) -> Shift:
    """Fisher's exact test, one-sided in the direction of the change. Each pair is (hits, size)."""
    expected, observed = before[0] / before[1], now[0] / now[1]
    pooled = before[1] + now[1], before[0] + now[0], now[1]
    if observed >= expected:
        p_value = stats.hypergeom.sf(now[0] - 1, *pooled)
    else:
        p_value = stats.hypergeom.cdf(now[0], *pooled)
    cohens_h = 2 * abs(math.asin(math.sqrt(observed)) - math.asin(math.sqrt(expected)))
    is_large = abs(observed - expected) >= _MIN_CHANGE and cohens_h >= _MIN_COHENS_H
    return Shift(what, expected, observed, float(p_value), is_large)


def tail_shift(
    reference: Distribution, size: int, values: np.ndarray, side: Side, percentile: int
) -> Shift:
    """Whether more of `values` lie beyond a percentile of the reference, which has `size` inputs.

    The test is exact although the reference chose the percentile, because the input at the
    percentile is not counted as beyond it. That holds only for a rise, so a fall is no shift.
    """
    cut = reference.cuts[percentile]
    before = cut.below if side == "below" else cut.above
    now = int((values < cut.value if side == "below" else values > cut.value).sum())
    shift = fraction_shift(f"{side} {cut.value:,.6g}", (before, size), (now, len(values)))
    return shift if shift.observed > shift.expected else shift._replace(p_value=1, is_large=False)


def distribution_shifts(
    reference: Distribution, size: int, values: np.ndarray, sides: Collection[Side]
) -> Iterator[Shift]:
    for percentile in reference.cuts:
        for side in sides:
            yield tail_shift(reference, size, values, side, percentile)


def mix_shift(before: Mapping[str, int], now: Mapping[str, int]) -> Shift:
    """A permutation test of the whole mix of classes, for many changes that are each too small.

    Its statistic is the total variation distance: the fraction of inputs that would have to move
    to another class. Chance alone gives some, which is the `expected` one.
    """
    counts = np.array([[before[name], now.get(name, 0)] for name in before])
    counts = counts[counts.any(1)]
    pooled, (old_size, new_size) = counts.sum(1), counts.sum(0)

    def distance(new: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(new / new_size - (pooled - new) / old_size).sum(-1) / 2)

    draws = np.random.default_rng(0).multivariate_hypergeometric(pooled, new_size, _PERMUTATIONS)
    by_chance, observed = distance(draws), float(distance(counts[:, 1]))
    p_value = (1 + int((by_chance >= observed - 1e-12).sum())) / (1 + _PERMUTATIONS)
    expected = float(by_chance.mean())
    is_large = observed - expected >= _MIN_MIX_CHANGE
    return Shift("in another class", expected, observed, p_value, is_large)


def corrected(shifts: Collection[Shift], tests: int) -> list[Shift]:
    """Bonferroni's correction, for p-values that are some of `tests`."""
    return [shift._replace(p_value=min(1.0, shift.p_value * tests)) for shift in shifts]
