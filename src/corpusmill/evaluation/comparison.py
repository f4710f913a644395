"""Compares two models by a paired bootstrap: both are scored on each resample of the test rows."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from corpusmill.data.units import MIN_UNITS
from corpusmill.evaluation.custom_metrics import NO_METRICS, CustomMetrics
from corpusmill.evaluation.results import Result, comparable, count_units, units_of
from corpusmill.evaluation.scores import resamples, scorer_of, sign_of
from corpusmill.objectives import Objective

# 0.88 - 0.9 is slightly below -0.02 in floating point.
_ROUNDING = 1e-12


class Comparison:
    """It uses the rows that both models answered and neither trained on."""

    def __init__(
        self,
        objective: Objective,
        metric: str,
        results: Sequence[Result],
        others: Sequence[Result],
        custom: CustomMetrics = NO_METRICS,
    ) -> None:
        """If the other model has no score in `metric`, the task's own metric is used instead.

        For example, the precision of a class is undefined for a model that never predicts it.
        """
        self.objective = objective
        self.results, self.others = comparable(results, others)
        # Both are resampled by the first model's units. Older stored results have no near twins.
        self.units = units_of(self.results)
        self.unit_count = count_units(self.results)
        self.everything = np.arange(len(self.results))
        self.metric, self.uses_other_metric = metric, False
        if not self.is_possible:
            return
        self.old = scorer_of(objective, metric, self.others, custom)
        if np.isnan(self.old(self.everything)):
            self.metric = objective.deciding_metric([result.case for result in self.results])
            self.uses_other_metric = self.metric != metric
            self.old = scorer_of(objective, self.metric, self.others)
        self.new = scorer_of(objective, self.metric, self.results, custom)
        self._sign = sign_of(objective, self.metric, custom)
        self._is_custom = self.metric in custom

    @property
    def is_possible(self) -> bool:
        """Whether there are enough rows. Without them, there are no scores and no gains."""
        return self.unit_count >= MIN_UNITS

    def gain(self, positions: np.ndarray) -> float:
        """It is positive where the first model is better, also if a lower score is better."""
        return self._sign * (self.new(positions) - self.old(positions))

    def loses_at_most(self, loss: float) -> bool:
        """On the rows as they are, without resampling."""
        return self.gain(self.everything) >= -loss - _ROUNDING

    def fraction_better(self, margin: float = 0) -> float:
        """The fraction of the resamples with a gain of more than `margin`."""
        return float(np.mean(self._gains > margin))

    def fraction_within(self, loss: float) -> float:
        """The fraction of the resamples with a loss of at most `loss`."""
        return float(np.mean(self._gains >= -loss - _ROUNDING))

    def fraction_undefined(self) -> float:
        """The fraction of the resamples on which either model has no score."""
        return float(np.mean(np.isnan(self._gains)))

    def largest_loss(self, confidence: float) -> float:
        """The loss that this fraction of the resamples stay within. NaN if any is undefined."""
        return float(np.quantile(-self._gains, confidence, method="inverted_cdf"))

    @cached_property
    def _gains(self) -> np.ndarray:
        samples = resamples(self.units, is_custom=self._is_custom)
        return np.array([self.gain(sample) for sample in samples])
