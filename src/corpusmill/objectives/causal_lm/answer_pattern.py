"""Exact match on the part of a generated response that `evaluate.answer_pattern` picks out."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from corpusmill.objectives.common.base import Case, Scorer
from corpusmill.utils.errors import InputError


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

    def check(self, corpus: str, references: Sequence[str | list[str]]) -> None:
        """Plain text has no responses, so the pattern is not meant for it."""
        responses = [each[-1] for each in references if isinstance(each, list)]
        if self.pattern and responses and not any(map(self._answer_in, responses)):
            raise InputError(
                f"evaluate.answer_pattern: It finds no answer in any test row of '{corpus}', so "
                f"that corpus has no exact_match. One response ends in {responses[0][-60:]!r}. "
                "Correct the pattern, or remove it."
            )

    def scorer(self, cases: Sequence[Case]) -> Scorer:
        """NaN over cases of which none asks for an answer."""
        asked = np.array([bool(self.expected(case.reference)) for case in cases])
        if not asked.any():
            raise InputError(
                "evaluate.answer_pattern: It finds no answer in any test row's last response. "
                "Correct the pattern, or remove it."
            )
        right = asked & ~np.array([self.is_wrong(case) for case in cases])
        return lambda at: float(right[at].sum() / asked[at].sum()) if asked[at].any() else np.nan

    def _answer_in(self, response: str) -> str:
        matches = list(re.finditer(self.pattern, response)) if self.pattern else []
        return (matches[-1][min(1, matches[-1].re.groups)] or "").strip() if matches else ""
