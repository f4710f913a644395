"""What a metric is computed from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Scorer = Callable[[np.ndarray], float]
"""A metric over the cases at the given positions, which may repeat, as in a bootstrap."""
CORPUS, LANGUAGE = "corpus", "language"
"""The keys in `Case.measures` of the corpus, and of the target language if there is one."""


class Case(NamedTuple):
    """One prediction and its reference. All three fields are JSON."""

    prediction: Any
    reference: Any
    measures: Mapping[str, Any]
    """What else `evaluate` returned, such as the confidence or the loss on the reference."""


class TrivialAnswer(NamedTuple):
    """A baseline that needs no training. Its score is the floor that a model must beat."""

    name: str
    cases: list[Case]


class FloorData(NamedTuple):
    """What a trivial answer may use besides the test cases."""

    inputs: Sequence[Mapping[str, Any]]
    """The input of each case, by role."""
    token_counts: Callable[[], np.ndarray]
    """How often each token id is a training target. Calling it loads the tokenizer."""


@dataclass(frozen=True)
class AbsoluteSum:
    """A scorer that adds up the absolute values of several terms, as calibration error does.

    Noise can only raise such a score, so the percentiles of its bootstrap are no interval for it.
    """

    terms: Callable[[np.ndarray], np.ndarray]

    def __call__(self, at: np.ndarray) -> float:
        return float(np.abs(self.terms(at)).sum())

    def interval(self, at: np.ndarray, samples: Iterable[np.ndarray]) -> list[float]:
        """The score cannot be further from the truth than its terms are, taken together."""
        terms = self.terms(at)
        distances = [np.abs(self.terms(sample) - terms).sum() for sample in samples]
        margin = float(np.nanquantile(distances, 0.95))
        return [max(0.0, self(at) - margin), min(1.0, self(at) + margin)]


def ratio(counts: ArrayLike, totals: ArrayLike) -> Scorer:
    """Scores the sum of the counts over the sum of the totals, or 0 if that is 0."""
    numerators, denominators = np.asarray(counts, float), np.asarray(totals, float)
    return lambda at: float(numerators[at].sum() / (denominators[at].sum() or 1))


def mean(scores: ArrayLike) -> Scorer:
    values = np.asarray(scores)
    return lambda at: float(values[at].mean())


def measured(cases: Sequence[Case], name: str) -> np.ndarray:
    return np.array([case.measures[name] for case in cases], float)
