"""Scorers from counts that add up over rows, so that a bootstrap sample costs two sums."""

from collections.abc import Sequence

import numpy as np

from corpusmill.objectives.common.base import Case, Scorer


def ratio(parts: Sequence[float] | np.ndarray, wholes: Sequence[float] | np.ndarray) -> Scorer:
    """The sum of the parts over the sum of the wholes; 0 where there is nothing to count."""
    above, below = np.asarray(parts, float), np.asarray(wholes, float)
    return lambda at: float(above[at].sum() / (below[at].sum() or 1))


def measured(cases: Sequence[Case], name: str) -> np.ndarray:
    return np.array([case.measures[name] for case in cases], float)
