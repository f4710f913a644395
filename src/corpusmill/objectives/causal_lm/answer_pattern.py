"""Exact match on the part of a generated response that `evaluate.answer_pattern` picks out."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from corpusmill.objectives.causal_lm.call_scores import Said, content_of
from corpusmill.objectives.common.explaining import Mark
from corpusmill.objectives.common.scoring import Case, Scorer
from corpusmill.utils.errors import InputError


def last_content(turns: str | list[Said]) -> str:
    """The text of a prediction or a reference, which may list several turns."""
    return turns if isinstance(turns, str) else content_of(turns[-1])


class AnswerPattern:
    def __init__(self, regex: str | None) -> None:
        self.regex = regex

    def expected(self, reference: str | list[Said]) -> str:
        """The answer in a conversation's last response. Empty if the pattern finds none."""
        return self._answer_in(last_content(reference)) if isinstance(reference, list) else ""

    def is_wrong(self, case: Case) -> bool:
        expected = self.expected(case.reference)
        return bool(expected) and self._answer_in(last_content(case.prediction)) != expected

    def most_frequent_response(self, cases: Sequence[Case]) -> str:
        """A response that holds the answer which the most cases expect."""
        expected = [self.expected(case.reference) for case in cases]
        [(answer, _)] = Counter(filter(None, expected)).most_common(1)
        return last_content(cases[expected.index(answer)].reference)

    def check(self, corpus: str, references: Sequence[str | list[Said]]) -> None:
        """Raise InputError if no response holds an answer. Plain text has none, and passes."""
        responses = [last_content(each) for each in references if isinstance(each, list)]
        if self.regex and responses and not any(map(self._answer_in, responses)):
            raise InputError(
                f"evaluate.answer_pattern: It finds no answer in any test row of '{corpus}', so "
                f"that corpus has no exact_match. One response ends in {responses[0][-60:]!r}. "
                "Correct the pattern, or remove it."
            )

    def scorer(self, cases: Sequence[Case]) -> Scorer:
        """Accuracy over the cases whose reference holds an answer; NaN if there are none."""
        asked = np.array([bool(self.expected(case.reference)) for case in cases])
        if not asked.any():
            raise InputError(
                "evaluate.answer_pattern: It finds no answer in any test row's last response. "
                "Correct the pattern, or remove it."
            )
        right = asked & ~np.array([self.is_wrong(case) for case in cases])
        return lambda at: float(right[at].sum() / asked[at].sum()) if asked[at].any() else np.nan

    def marks(self, response: str, kind: Literal["missed", "wrong"], note: str) -> list[Mark]:
        """A mark on the answer in a response, if it holds one."""
        start, end = self._answer_span(response)
        return [Mark(start, end, kind, note)] if start < end else []

    def _answer_in(self, response: str) -> str:
        start, end = self._answer_span(response)
        return response[start:end].strip()

    def _answer_span(self, response: str) -> tuple[int, int]:
        """The last match's first group, or the whole match if the pattern has no group."""
        matches = list(re.finditer(self.regex, response)) if self.regex else []
        return matches[-1].span(1 if matches[-1].re.groups else 0) if matches else (0, 0)
