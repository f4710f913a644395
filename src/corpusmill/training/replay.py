"""The rows of a warm start: each new row several times, mixed with a sample of the old ones."""

import math
from typing import NamedTuple, Self

import numpy as np

_OLD_PER_NEW = 2.0
_MIN_STEPS = 30
# A new class has to be told apart from all others, however few rows it has.
_MIN_FRACTION_WITH_NEW_CLASSES = 0.2
# In a run that `_MIN_STEPS` has lengthened, more repeats than this would only memorise a row.
_MAX_REPEATS = 8
_MIN_ROWS_OF_A_CLASS = 2
_LOWEST_RATE_FRACTION = 0.5


class Budget(NamedTuple):
    """How many new and old rows a warm start draws. A row that is repeated counts each time."""

    new: int
    old: int
    fraction: float
    """Of the rows that a cold start draws."""

    @classmethod
    def of(
        cls, new: int, old: int, cold_epochs: float, cold_steps: int, *, new_classes: bool
    ) -> Self:
        """Each new row is seen as often as in a cold start, whose length is the upper limit."""
        cold = cold_epochs * (new + old)
        fraction = max(
            (1 + _OLD_PER_NEW) * new / (new + old),
            _MIN_STEPS / cold_steps,
            _MIN_FRACTION_WITH_NEW_CLASSES if new_classes else 0,
        )
        fraction = min(1.0, fraction)
        repeats = min(_MAX_REPEATS, fraction * cold / (1 + _OLD_PER_NEW) / max(1, new))
        new_draws = math.ceil(new * max(cold_epochs, repeats))
        return cls(new_draws, max(1, round(fraction * cold) - new_draws) if old else 0, fraction)

    @property
    def rate_fraction(self) -> float:
        """Of the cold start's peak rate. A short run has few steps to recover from a high one."""
        return max(_LOWEST_RATE_FRACTION, self.fraction)


def draw_rows(
    is_new: np.ndarray,
    groups: np.ndarray,
    weights: np.ndarray,
    budget: Budget,
    random: np.random.Generator,
) -> np.ndarray:
    """How often each row is trained on.

    `groups` has a number for each row's corpus and class. Old rows are drawn in proportion to
    their `weights`, evenly over the groups, and no group is left out.
    """
    counts = np.zeros(len(is_new), np.int32)
    new, old = _shuffled_within_groups(is_new, groups, random)
    counts[new] = _spread(budget.new, weights[new], random)
    counts[old] = _spread(budget.old, weights[old], random)
    for rows in np.split(old, np.flatnonzero(np.diff(groups[old])) + 1):
        missing = _MIN_ROWS_OF_A_CLASS - np.count_nonzero(counts[rows])
        counts[rows[counts[rows] == 0][: max(0, missing)]] = 1
    return counts


def _shuffled_within_groups(
    is_new: np.ndarray, groups: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the new rows and of the old ones, group after group."""
    rows = random.permutation(np.arange(len(is_new), dtype=np.int32))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    return rows[is_new[rows]], rows[~is_new[rows]]


def _spread(total: int, weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling: every run of neighbouring rows gets its due, to within one draw."""
    if not len(weights):
        return np.empty(0, np.int32)
    # In place, because there is a number for each row of the corpus.
    ends = np.cumsum(weights)
    ends /= ends[-1]
    ends *= total
    ends += random.random()
    return np.asarray(np.diff(np.floor(ends, out=ends), prepend=0), np.int32)
