"""Exact match on the part of a generated response that `evaluate.answer_pattern` picks out."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress

from corpusmill.errors import InputError
from corpusmill.objectives.base import Case, Scorer
from corpusmill.objectives.ratios import ratio

GENERATED = "generated"
"""The measure of a test row that the model answered."""


class AnswerPattern:
    def __init__(self, pattern: str | None) -> None:
        self.pattern = pattern

    def expected(self, reference: str | list[str]) -> str:
        """The answer in a conversation's last response. Empty if the row asks for none."""
        return self._answer_in(reference[-1]) if isinstance(reference, list) else ""

    def is_wrong(self, case: Case) -> bool:
        expected = self.expected(case.reference)
        return bool(expected) and self._answer_in(case.prediction) != expected

    def most_frequent_response(self, cases: Sequence[Case]) -> str:
        """A response that holds the answer which the most cases expect."""
        expected = [self.expected(case.reference) for case in cases]
        [(answer, _)] = Counter(filter(None, expected)).most_common(1)
        return str(cases[expected.index(answer)].reference[-1])

    def scorer(self, cases: Sequence[Case]) -> Scorer:
        asked = [bool(self.expected(case.reference)) for case in cases]
        if not any(asked):
            raise InputError(
                "evaluate.answer_pattern: It finds no answer in any test row's last response. "
                "Correct the pattern, or remove it."
            )
        # Counting answers that were never asked for as wrong would promote any candidate.
        if not all(GENERATED in case.measures for case in compress(cases, asked)):
            raise InputError(
                "evaluate.answer_pattern: The rival was scored without this pattern, and so gave "
                "no answers to match. Set `evaluate.metric: bits_per_byte` until a model that "
                "has the pattern holds the alias."
            )
        right = [flag and not self.is_wrong(case) for flag, case in zip(asked, cases, strict=True)]
        return ratio(right, asked)

    def _answer_in(self, response: str) -> str:
        matches = list(re.finditer(self.pattern, response)) if self.pattern else []
        return (matches[-1][min(1, matches[-1].re.groups)] or "").strip() if matches else ""
