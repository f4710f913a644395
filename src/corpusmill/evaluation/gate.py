"""The promotion gate: a candidate must measurably beat the trivial answer and its rival.

The trivial answer (the floor) needs no learning, such as the most frequent class. The rival is the
version that has the alias or, for a first model, the untuned base.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from corpusmill.config.sections import Promote
from corpusmill.data.units import MIN_UNITS
from corpusmill.evaluation.comparison import Comparison
from corpusmill.evaluation.custom_metrics import NO_METRICS, CustomMetrics
from corpusmill.evaluation.results import Result, count_twins, positions_by_corpus, scored
from corpusmill.evaluation.scores import scorer_of, sign_of
from corpusmill.objectives import Objective
from corpusmill.objectives.common.scoring import Case
from corpusmill.report.content import counted, first_few, shortened, visible

_DEFAULT_CORPUS_DROP = 0.1
_MAX_COVERAGE_DROP = 0.5


class Fault(StrEnum):
    """Why a version was rejected, in at most 19 characters that hold no text from the data."""

    NO_TEST_ROWS = "no test rows"
    NO_UNSEEN_ROWS = "no unseen test rows"
    TOO_FEW_ROWS = "too few test rows"
    NO_SCORE = "no finite score"
    NEVER_ANSWERS = "always abstains"
    ANSWERS_FEWER = "abstains too often"
    BELOW_MIN = "misses promote.min"
    BELOW_TRIVIAL = "not above trivial"
    BELOW_BASELINE = "not above baseline"
    LOW_RECALL = "low class recall"
    MUST_PASS = "fails must-pass"
    NO_GAIN = "no clear gain"
    MAY_BE_WORSE = "may be worse"
    WORSE_SETTINGS = "worse settings"
    WORSE_ON_A_CORPUS = "worse on one corpus"
    LOST_ROWS = "lost training rows"
    COVERS_LESS = "covers less"
    NOT_COMPARABLE = "not comparable"


class Verdict(NamedTuple):
    passed: bool
    reason: str
    fault: Fault | None = None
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
    baseline: ScoredModel | None = None,
    same_weights: bool = False,
    keep_coverage: bool = False,
    custom: CustomMetrics = NO_METRICS,
) -> Verdict:
    """Judge the candidate's `results`. The first rule that it fails gives the reason.

    `same_weights` says that it differs from the rival only in how it answers, as in its beams.
    `keep_coverage` says that the rival abstains too, and for no lower a precision.
    """
    if not results:
        return Verdict(False, "There are no test rows to score it on.", Fault.NO_TEST_ROWS)
    if not (unseen := scored(results)):
        reason = "It trained on every test row, so nothing shows that it works."
        return Verdict(False, reason, Fault.NO_UNSEEN_ROWS)
    if all(result.measures.get("abstain") for result in unseen):
        return Verdict(False, "It abstains on every test row.", Fault.NEVER_ANSWERS)
    sign = sign_of(objective, metric, custom)
    score = scorer_of(objective, metric, unseen, custom)(np.arange(len(unseen)))
    if not np.isfinite(score):
        reason = f"Its {metric} is {score}, so nothing shows that it works."
        return Verdict(False, reason, Fault.NO_SCORE)
    if rules.min is not None and sign * score < sign * rules.min:
        reason = f"Its {metric} of {score:.4g} misses promote.min, {rules.min:g}."
        return Verdict(False, reason, Fault.BELOW_MIN)
    recall = _class_recall(objective, unseen, rules.min_class_recall)
    if not recall.passed:
        return recall

    def against(name: str, other: ScoredModel) -> _Rules:
        comparison = Comparison(objective, metric, results, other.results, custom)
        return _Rules(comparison, name, rules.confidence)

    verdict = Verdict(True, f"Its {metric} is {score:.4g}, and it has no rival.")
    if floor:
        verdict = against(f"the trivial answer ({floor.name})", floor).beats(Fault.BELOW_TRIVIAL)
    if verdict.passed and baseline and rules.beat_baseline:
        verdict = against(f"the baseline ({baseline.name})", baseline).beats(Fault.BELOW_BASELINE)
    if verdict.passed and rival:
        versus = against(rival.name, rival)
        verdict = versus.replaces(rules, same_weights)
        if verdict.passed and keep_coverage:
            verdict = versus.coverage_drop() or verdict
        verdict = verdict._replace(change=versus.change())
    if verdict.passed and recall.reason:
        return verdict._replace(reason=f"{verdict.reason} {recall.reason}")
    return verdict


def _class_recall(objective: Objective, results: Sequence[Result], limit: float | None) -> Verdict:
    """If it passes, the reason counts the classes that had too few rows to be checked, if any."""
    if limit is None:
        return Verdict(True, "")
    rows = objective.class_scores(_with_abstentions_found(objective, results))
    checked = [row for row in rows if row["support"] >= MIN_UNITS]
    if low := sorted((row for row in checked if row["recall"] < limit), key=lambda r: r["recall"]):
        shown = [
            f"'{visible(shortened(row['class'], 60))}' "
            f"({round(row['recall'] * row['support']):,} of {row['support']:,} found)"
            for row in low
        ]
        reason = f"Its recall misses promote.min_class_recall, {limit:g}, for {first_few(shown)}."
        return Verdict(False, reason, Fault.LOW_RECALL)
    classes = {*objective.classes(), *(row["class"] for row in rows if row["support"])}
    if len(checked) == len(classes):
        return Verdict(True, "")
    return Verdict(
        True,
        f"promote.min_class_recall checked {len(checked):,} of {len(classes):,} classes: a class "
        f"needs {MIN_UNITS} test examples for that.",
    )


def _with_abstentions_found(objective: Objective, results: Sequence[Result]) -> list[Case]:
    """On a class without training rows, abstaining is the right answer, so it counts as found."""
    learnt = set(map(objective.rename_class, objective.trained_classes() or objective.classes()))
    cases = []
    for result in results:
        case = result.case
        gold = case.reference if isinstance(case.reference, list) else [case.reference]
        if case.measures.get("abstain") and learnt.isdisjoint(gold):
            case = case._replace(prediction=case.reference)
        cases.append(case)
    return cases


class _Rules:
    """The rules that compare the candidate with one other model, and the wording of each."""

    def __init__(self, comparison: Comparison, other: str, confidence: float) -> None:
        self._comparison, self._other, self._confidence = comparison, other, confidence
        unit = "group" if any(result.group for result in comparison.results) else "input"
        self._evidence = counted(comparison.unit_count, f"test {unit}")
        if count_twins(comparison.results):
            self._evidence += " (near twins count once)"

    def change(self) -> float | None:
        compared = self._comparison
        if not compared.is_possible or compared.uses_other_metric:
            return None
        return compared.new(compared.everything) - compared.old(compared.everything)

    def beats(self, fault: Fault, margin: float = 0) -> Verdict:
        if not self._comparison.is_possible:
            return self._too_few_rows()
        outcome = f"better by more than {margin:g}" if margin else "better"
        return self._needs(self._comparison.fraction_better(margin), outcome, fault)

    def replaces(self, rules: Promote, same_weights: bool) -> Verdict:
        if not self._comparison.is_possible:
            return self._too_few_rows()
        if self._comparison.uses_other_metric:
            # These limits are in the units of the recipe's metric, and mean nothing in another.
            rules = rules.model_copy(update={"min_gain": 0, "max_corpus_drop": None})
        loss = max(0, -rules.min_gain)
        if same_weights:
            verdict = self._same_weights(loss)
        elif loss:
            verdict = self._loses_at_most(loss)
        else:
            verdict = self.beats(Fault.NO_GAIN, rules.min_gain)
        return (self._corpus_drop(rules.max_corpus_drop) or verdict) if verdict.passed else verdict

    def coverage_drop(self) -> Verdict | None:
        """A failed verdict if the candidate answers far fewer rows, else None.

        The scores ignore abstention, so they would not show a threshold that is much too strict.
        """
        new, old = (
            sum(result.measures.get("abstain") is False for result in results)
            for results in (self._comparison.results, self._comparison.others)
        )
        if old < MIN_UNITS or new >= (1 - _MAX_COVERAGE_DROP) * old:
            return None
        rows = counted(len(self._comparison.results), "test row")
        return Verdict(
            False,
            f"It answers {new:,} of {rows} and abstains on the rest, where {self._other} answers "
            f"{old:,}. That is a loss of more than {_MAX_COVERAGE_DROP:.0%}.",
            Fault.ANSWERS_FEWER,
        )

    def _needs(self, fraction: float, outcome: str, fault: Fault) -> Verdict:
        reason = (
            f"Its {self._scores(self._comparison.everything)} on {self._evidence}: {outcome} in "
            f"{fraction:.1%} of resamples, where {100 * self._confidence:g}% are needed."
        )
        if fraction >= self._confidence:
            return Verdict(True, reason)
        if undefined := self._comparison.fraction_undefined():
            reason += f" In {undefined:.1%} the metric is NaN, which counts against it."
        return Verdict(False, reason, fault)

    def _loses_at_most(self, loss: float) -> Verdict:
        if (better := self.beats(Fault.NO_GAIN)).passed:
            return better
        fraction = self._comparison.fraction_within(loss)
        verdict = self._needs(fraction, f"at most {loss:g} worse", Fault.MAY_BE_WORSE)
        possible = self._comparison.largest_loss(self._confidence)
        if verdict.passed or not np.isfinite(possible):
            return verdict
        return verdict._replace(reason=f"{verdict.reason} It may be up to {possible:.3g} worse.")

    def _same_weights(self, loss: float) -> Verdict:
        # A significance test would let a worse model through whenever there are few test rows.
        passed = self._comparison.loses_at_most(loss)
        limit = f"at most {loss:g} worse" if loss else "no worse"
        return Verdict(
            passed,
            f"It has the weights of {self._other} with other answer settings, so its score must "
            f"only be {limit}. Its {self._scores(self._comparison.everything)} on "
            f"{self._evidence}.",
            None if passed else Fault.WORSE_SETTINGS,
        )

    def _too_few_rows(self) -> Verdict:
        return Verdict(
            False,
            f"It can be compared with {self._other} on only {self._evidence}, and that needs "
            f"{MIN_UNITS} distinct ones that no model in the comparison trained on.",
            Fault.TOO_FEW_ROWS,
        )

    def _corpus_drop(self, limit: float | None) -> Verdict | None:
        """A failed verdict if the candidate is much worse on one of several corpora, else None."""
        compared = self._comparison
        corpora = positions_by_corpus(compared.results)
        for corpus, positions in corpora.items():
            if len(corpora) == 1 or len(np.unique(compared.units[positions])) < MIN_UNITS:
                continue
            if failed := self._drop_on(corpus, positions, limit):
                return failed
            cases = [compared.results[position].case for position in positions]
            # A limit is in the units of the deciding metric, so it does not apply to this one.
            if limit is None and (own := compared.objective.corpus_metric(compared.metric, cases)):
                further = Comparison(compared.objective, own, compared.results, compared.others)
                rules = _Rules(further, self._other, self._confidence)
                if failed := rules._drop_on(corpus, positions, None):
                    return failed
        return None

    def _drop_on(self, corpus: str, positions: np.ndarray, limit: float | None) -> Verdict | None:
        default = _DEFAULT_CORPUS_DROP * abs(self._comparison.old(positions))
        allowed = default if limit is None else limit
        if -self._comparison.gain(positions) > allowed:
            return Verdict(
                False,
                f"On {corpus} its {self._scores(positions)}, a loss of more than "
                f"{allowed:.3g} (promote.max_corpus_drop).",
                Fault.WORSE_ON_A_CORPUS,
            )
        return None

    def _scores(self, positions: np.ndarray) -> str:
        new, old = self._comparison.new(positions), self._comparison.old(positions)
        # A verdict must not rest on a difference that its figures hide.
        digits = next((n for n in (4, 5, 6) if f"{new:.{n}g}" != f"{old:.{n}g}"), 4)
        scores = f"{new:.{digits}g} against {old:.{digits}g}"
        return f"{self._comparison.metric} is {scores} for {self._other}"
