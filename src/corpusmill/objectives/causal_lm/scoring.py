"""The metrics of a causal model: likelihoods and, where it generates, answers and calls."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from corpusmill.objectives.causal_lm import call_scores, explaining
from corpusmill.objectives.causal_lm.answer_pattern import AnswerPattern, last_content
from corpusmill.objectives.causal_lm.call_scores import CALL_METRICS
from corpusmill.objectives.causal_lm.next_tokens import is_plain
from corpusmill.objectives.common.base import Objective
from corpusmill.objectives.common.explaining import PREDICTION, REFERENCE, Field
from corpusmill.objectives.common.language_model import LanguageModel
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.tokenizer.chat import (
    conversation_in,
    replies_in,
)

TOOL_CALLS = "tool_calls"
"""The key in a task config that says that the data has tools or calls."""


class CausalScoring(LanguageModel):
    """The half of `CausalLM` that needs no model."""

    metrics: ClassVar[tuple[str, ...]] = (*LanguageModel.metrics, "exact_match", *CALL_METRICS)
    lower_is_better = LanguageModel.lower_is_better | {"false_call_rate"}

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._generation_settings = task_config.get("answering") or {}
        self._pattern = AnswerPattern(self._generation_settings.get("answer_pattern"))
        self._scores_calls = bool(task_config.get(TOOL_CALLS))

    @property
    def scores_answers(self) -> bool:
        """Whether evaluation generates answers, beside measuring the references' likelihood."""
        return self._scores_calls or bool(self._pattern.regex)

    def reported_metrics(self) -> tuple[str, ...]:
        calls = CALL_METRICS if self._scores_calls else ()
        exact = ("exact_match",) if self._pattern.regex else ()
        return (*calls, *exact, *LanguageModel.metrics)

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """A plain text is its own reference. A conversation's is the list of its responses."""
        if is_plain(rows):
            return list(enumerate(rows["text"].to_pylist()))
        replies = (replies_in(conversation_in(row)) for row in rows.to_pylist())
        said = (list(map(call_scores.as_said, turns)) for turns in replies)
        return [(position, turns) for position, turns in enumerate(said) if turns]

    def scored_bytes(self, cases: Sequence[Case]) -> np.ndarray:
        turns = ([c.reference] if isinstance(c.reference, str) else c.reference for c in cases)
        return np.array([len("".join(map(call_scores.as_text, each)).encode()) for each in turns])

    def check_references(self, corpus: str, rows: pa.Table) -> None:
        self._pattern.check(corpus, [reference for _, reference in self.cases(rows)])

    def deciding_metric(self, cases: Sequence[Case]) -> str:
        """Where no call is due, never calling would be perfect, so calls cannot decide."""
        skipped = () if call_scores.has_calls(cases) else CALL_METRICS
        return next(metric for metric in self.reported_metrics() if metric not in skipped)

    def corpus_metric(self, metric: str, cases: Sequence[Case]) -> str | None:
        is_blind = metric in CALL_METRICS and not call_scores.has_calls(cases)
        return "bits_per_byte" if is_blind else None

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric in CALL_METRICS:
            return call_scores.scorer(metric, cases)
        if metric == "exact_match":
            return self._pattern.scorer(cases)
        return super().scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        unigram = super().trivial_answer(cases, data)
        if not self.scores_answers:
            return unigram
        name, response = "the most frequent answer", ""
        if self._pattern.regex:
            response = self._pattern.most_frequent_response(cases)
        if not self._scores_calls:
            return TrivialAnswer(name, [c._replace(prediction=response) for c in unigram.cases])
        call = call_scores.most_frequent_turn(cases)
        if call_scores.has_calls(cases):
            name = "the most frequent call" if call else "never calling a tool"
        elif not self._pattern.regex:
            name = unigram.name
        turn = {**call, "content": response} if isinstance(call, dict) else response
        answered = [
            case._replace(prediction=[turn] * len(case.reference))
            if isinstance(case.reference, list)
            else case
            for case in unigram.cases
        ]
        return TrivialAnswer(name, answered)

    def as_rival(self, older: Objective) -> Objective:
        return type(older)({**older.task_config, TOOL_CALLS: self._scores_calls})

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        """Only a generated answer can be right. A likelihood is just higher or lower."""
        pattern = self._pattern
        if self._scores_calls:
            return [call_scores.is_right(case) and not pattern.is_wrong(case) for case in cases]
        return [bool(pattern.expected(c.reference)) and not pattern.is_wrong(c) for c in cases]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        """Wrong answers rank first, and then the references with the most bits per byte."""
        score = self.scorer("bits_per_byte", cases)
        bits = np.array([score(np.array([position])) for position in range(len(cases))])
        errors = bits / (1 + bits) + [self._pattern.is_wrong(case) for case in cases]
        if self._scores_calls:
            errors += [call_scores.severity(case) for case in cases]
        return list(errors)

    def order_of_errors(self) -> str:
        if self._scores_calls:
            return "A wrong, missing or needless tool comes first, and then wrong arguments."
        if self._pattern.regex:
            return "Wrong answers come first, and of those the least likely references."
        return "The texts that the model finds least likely come first. It generated no answers."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        score = self.score_field("bits_per_byte", case)
        if isinstance(case.reference, str):
            return [Field("text", case.reference), score]
        messages = conversation_in(dict(given))
        if self._scores_calls and (turn := call_scores.first_wrong_turn(case)) is not None:
            calls = explaining.call_fields(case.prediction[turn], case.reference[turn])
            return [explaining.prompt_field(messages, turn), *calls, score]
        fields = [explaining.prompt_field(messages)]
        if self._pattern.regex:
            predicted = last_content(case.prediction)
            marks = self._pattern.marks(predicted, "wrong", "predicted")
            fields.append(Field(PREDICTION, predicted, marks))
        expected = call_scores.as_text(case.reference[-1])
        marks = self._pattern.marks(expected, "missed", "expected")
        return [*fields, Field(REFERENCE, expected, marks), score]
