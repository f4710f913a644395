"""Scoring preferences on a scale that no reference model, tokenizer or length has a say in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from corpusmill.data.roles import ANSWER_ROLES
from corpusmill.data.units import MIN_UNITS
from corpusmill.objectives.common import scoring
from corpusmill.objectives.common.scoring import Case, Scorer

TIE = "tie"
CREDIT = "credit"
"""In a case's measures: 1 if the chosen answer is preferred, 0 if the other is, 0.5 for a tie."""
ACCURACIES = (
    *("preference_accuracy", "unweighted_accuracy"),
    *("accuracy_chosen_longer", "accuracy_chosen_shorter"),
)


def answer_text(answer: Sequence[Mapping[str, Any]]) -> str:
    """What an answer says, followed by the calls that it makes."""
    parts = (part for turn in answer for part in (turn["content"].strip(), turn.get("tool_calls")))
    return "\n".join(filter(None, parts))


def byte_count(text: str) -> int:
    return max(1, len(text.encode()))


def verdict(advantage: float) -> dict[str, Any]:
    """The prediction and the credit of something that rates the chosen answer this much higher."""
    credit = (1 + float(np.sign(advantage))) / 2
    return {"prediction": {1.0: "chosen", 0.0: "rejected"}.get(credit, TIE), CREDIT: credit}


def answered(case: Case, advantage: float) -> Case:
    measures = verdict(advantage)
    return Case(measures.pop("prediction"), case.reference, measures)


def extra_bytes(case: Case) -> int:
    """By how much the chosen answer is the longer one."""
    chosen, rejected = (byte_count(case.reference[role]) for role in ANSWER_ROLES)
    return chosen - rejected


def can_balance(cases: Sequence[Case]) -> bool:
    """With very few pairs of one kind, those few would decide half of the score."""
    extra = np.array([extra_bytes(case) for case in cases])
    return bool(min((extra > 0).sum(), (extra < 0).sum()) >= MIN_UNITS)


def accuracy_scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    credits = scoring.measured(cases, CREDIT)
    signs = np.sign([extra_bytes(case) for case in cases])

    def among(at: np.ndarray, sign: int) -> float:
        own = credits[at][signs[at] == sign]
        return float(own.mean()) if len(own) else np.nan

    def balanced(at: np.ndarray) -> float:
        """The chosen-longer and the chosen-shorter pairs weigh the same, however many there are."""
        unequal = (among(at, 1) + among(at, -1)) / 2
        weighted = credits[at] if np.isnan(unequal) else np.where(signs[at], unequal, credits[at])
        return float(weighted.mean())

    match metric:
        case "accuracy_chosen_longer":
            return lambda at: among(at, 1)
        case "accuracy_chosen_shorter":
            return lambda at: among(at, -1)
        case "preference_accuracy" if can_balance(cases):
            return balanced
    return scoring.mean(credits)
