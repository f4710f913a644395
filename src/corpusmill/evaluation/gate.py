"""Whether a candidate is measurably better than its rival."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from corpusmill.evaluation.scores import (
    FEWEST_ROWS,
    RESAMPLES,
    Result,
    new_to,
    positions_by_corpus,
    resamples,
    scorer_of,
)
from corpusmill.objectives import Objective
from corpusmill.recipe.sections import Promote

_DEFAULT_CORPUS_DROP = 0.1


class Verdict(NamedTuple):
    passed: bool
    reason: str


@dataclass(frozen=True)
class Contender:
    name: str
    results: Sequence[Result]
    trained_on: np.ndarray
    """Hashes of the inputs that it has seen."""


def judge(
    objective: Objective,
    metric: str,
    rules: Promote,
    candidate: Contender,
    rival: Contender | None,
) -> Verdict:
    sign = -1 if metric in objective.lower_is_better else 1
    if not candidate.results:
        return Verdict(False, "There are no test rows to score it on.")
    score = scorer_of(objective, metric, candidate.results)(np.arange(len(candidate.results)))
    if rules.min is not None and sign * score < sign * rules.min:
        return Verdict(False, f"Its {metric} of {score:.4g} misses promote.min, {rules.min:g}.")
    if rival is None:
        return Verdict(True, f"Its {metric} is {score:.4g}, and it has no rival.")

    ours, theirs = _fair_pairs(candidate, rival)
    if len(ours) < FEWEST_ROWS:
        return Verdict(
            False,
            f"Only {len(ours)} test rows are new to both it and {rival.name}; "
            f"a comparison needs {FEWEST_ROWS}.",
        )
    new, old = scorer_of(objective, metric, ours), scorer_of(objective, metric, theirs)
    everything = np.arange(len(ours))
    wins = sum(sign * (new(at) - old(at)) > rules.min_gain for at in resamples(everything))
    margin = f" by more than {rules.min_gain:g}" if rules.min_gain else ""
    comparison = (
        f"Its {metric} is {new(everything):.4g} against {old(everything):.4g} for {rival.name} on "
        f"{len(ours):,} test inputs: better{margin} in {wins / RESAMPLES:.1%} of resamples, "
        f"where {rules.confidence:.0%} are needed."
    )
    if wins / RESAMPLES < rules.confidence:
        return Verdict(False, comparison)

    for corpus, positions in positions_by_corpus(ours).items():
        before, after = old(positions), new(positions)
        allowed = rules.max_corpus_drop
        allowed = _DEFAULT_CORPUS_DROP * abs(before) if allowed is None else allowed
        is_part = FEWEST_ROWS <= len(positions) < len(ours)
        if is_part and sign * (before - after) > allowed:
            return Verdict(
                False,
                f"On {corpus} its {metric} is {after:.4g} against {before:.4g} for {rival.name}, "
                f"a loss of more than {allowed:.3g} (promote.max_corpus_drop).",
            )
    return Verdict(True, comparison)


def _fair_pairs(candidate: Contender, rival: Contender) -> tuple[list[Result], list[Result]]:
    """Both models' results on the rows that both answered and neither trained on."""
    answers = {(result.corpus, result.row): result for result in rival.results}
    unseen = new_to(candidate.results, candidate.trained_on, rival.trained_on)
    ours = [result for result in unseen if (result.corpus, result.row) in answers]
    # The candidate's references for both: it is the one that knows today's label names.
    return ours, [replace(answers[r.corpus, r.row], reference=r.reference) for r in ours]
