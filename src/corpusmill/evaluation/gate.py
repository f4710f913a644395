"""The promotion gate: a candidate must measurably beat the trivial answer and its rival.

The trivial answer (the floor) is a baseline such as the most frequent class. The rival is the
version that has the alias or, for a first model, the untuned base.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.config.sections import Promote
from corpusmill.evaluation.results import (
    Result,
    comparable,
    count_units,
    positions_by_corpus,
    scored,
    units_of,
)
from corpusmill.evaluation.scores import MIN_UNITS, RESAMPLES, resamples, scorer_of
from corpusmill.objectives import Objective
from corpusmill.report.content import counted

_DEFAULT_CORPUS_DROP = 0.1


class Verdict(NamedTuple):
    passed: bool
    reason: str
    fault: str = ""
    """Why it failed, in at most 19 characters that hold no text from the data."""
    change: float | None = None
    """Its score minus the rival's, if the two were compared."""


class ScoredModel(NamedTuple):
    name: str
    results: Sequence[Result]


def judge(
    objective: Objective,
    metric: str,
    rules: Promote,
    results: Sequence[Result],
    *,
    floor: ScoredModel | None,
    rival: ScoredModel | None,
) -> Verdict:
    """Judge the candidate's `results`. The first rule that it fails gives the reason."""
    if not results:
        return Verdict(False, "There are no test rows to score it on.", "no test rows")
    if not (unseen := scored(results)):
        reason = "It trained on every test row, so nothing shows that it works."
        return Verdict(False, reason, "no unseen test rows")
    sign = -1 if metric in objective.lower_is_better else 1
    score = scorer_of(objective, metric, unseen)(np.arange(len(unseen)))
    if not np.isfinite(score):
        reason = f"Its {metric} is {score}, so nothing shows that it works."
        return Verdict(False, reason, "no finite score")
    if rules.min is not None and sign * score < sign * rules.min:
        reason = f"Its {metric} of {score:.4g} misses promote.min, {rules.min:g}."
        return Verdict(False, reason, "misses promote.min")
    verdict = Verdict(True, f"Its {metric} is {score:.4g}, and it has no rival.")
    if floor:
        trivial = floor._replace(name=f"the trivial answer ({floor.name})")
        comparison = _Comparison(objective, metric, results, trivial)
        verdict = comparison.overall(rules.confidence, 0, "not above trivial")
    if not (verdict.passed and rival):
        return verdict
    comparison = _Comparison(objective, metric, results, rival)
    verdict = comparison.overall(rules.confidence, rules.min_gain, "no clear gain")
    if verdict.passed:
        verdict = comparison.corpus_drop(rules.max_corpus_drop) or verdict
    return verdict._replace(change=comparison.change())


class _Comparison:
    """Compares two models on the rows that both answered and neither trained on."""

    def __init__(
        self, objective: Objective, metric: str, results: Sequence[Result], other: ScoredModel
    ) -> None:
        self._metric, self._name = metric, other.name
        self._sign = -1 if metric in objective.lower_is_better else 1
        self._results, other_results = comparable(results, other.results)
        self._units = units_of(self._results)
        self._unit_count = count_units(self._results)
        if self._unit_count >= MIN_UNITS:
            self._new = scorer_of(objective, metric, self._results)
            self._old = scorer_of(objective, metric, other_results)

    def change(self) -> float | None:
        if self._unit_count < MIN_UNITS:
            return None
        everything = np.arange(len(self._results))
        return self._new(everything) - self._old(everything)

    def overall(self, confidence: float, min_gain: float, fault: str) -> Verdict:
        """A paired bootstrap: both models are scored on each sample. `fault` names a loss."""
        unit = "group" if any(result.group for result in self._results) else "input"
        evidence = counted(self._unit_count, f"test {unit}")
        if self._unit_count < MIN_UNITS:
            return Verdict(
                False,
                f"It can be compared with {self._name} on only {evidence}, and that needs "
                f"{MIN_UNITS} distinct ones that no model in the comparison trained on.",
                "too few test rows",
            )
        everything = np.arange(len(self._results))
        wins = sum(self._gain(sample) > min_gain for sample in resamples(self._units)) / RESAMPLES
        margin = f" by more than {min_gain:g}" if min_gain else ""
        return Verdict(
            wins >= confidence,
            f"Its {self._metric} is {self._scores(everything)} on {evidence}: better{margin} in "
            f"{wins:.1%} of resamples, where {confidence:.0%} are needed.",
            "" if wins >= confidence else fault,
        )

    def corpus_drop(self, limit: float | None) -> Verdict | None:
        """A failed verdict if the candidate is much worse on one of several corpora, else None."""
        corpora = positions_by_corpus(self._results)
        for corpus, positions in corpora.items():
            if len(corpora) == 1 or len(np.unique(self._units[positions])) < MIN_UNITS:
                continue
            allowed = _DEFAULT_CORPUS_DROP * abs(self._old(positions)) if limit is None else limit
            if -self._gain(positions) > allowed:
                return Verdict(
                    False,
                    f"On {corpus} its {self._metric} is {self._scores(positions)}, a loss of more "
                    f"than {allowed:.3g} (promote.max_corpus_drop).",
                    "worse on one corpus",
                )
        return None

    def _gain(self, positions: np.ndarray) -> float:
        return self._sign * (self._new(positions) - self._old(positions))

    def _scores(self, positions: np.ndarray) -> str:
        return f"{self._new(positions):.4g} against {self._old(positions):.4g} for {self._name}"
