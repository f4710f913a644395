"""A question beside each window of its context, and the best answer among those windows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.windows import overlap_for, windows
from corpusmill.tokenizer.token_counts import most_tokens
from corpusmill.tokenizer.tokenized import Span, TokenizedText


class Passage(NamedTuple):
    """One window."""

    inputs: Example
    context: TokenizedText
    seen: slice
    """The tokens of the whole context that it holds."""
    first: int
    """Where they start in `input_ids`."""
    none: int
    """The position that stands for "no answer here"."""
    question_was_cut: bool

    def target(self, answer: slice) -> tuple[int, int]:
        """The positions of the answer's first and last token, if all its tokens are here."""
        if not _holds(self.seen, answer):
            return self.none, self.none
        shift = self.first - self.seen.start
        return answer.start + shift, answer.stop - 1 + shift


class Found(NamedTuple):
    strength: float
    """The logits of its start and its end, added."""
    probability: float
    start: int
    end: int


def passages_of(
    rows: pa.Table,
    tokenizer: Any,
    max_length: int,
    stride: int | None,
    answers: Sequence[Span | None] = (),
) -> Iterator[list[Passage]]:
    """A question keeps at most half of a window.

    In training, each of `answers` that falls between two windows gets a window of its own.
    """
    questions = [question.lstrip() for question in rows["question"].to_pylist()]
    contexts = rows["context"].to_pylist()
    encoded = tokenizer(questions, contexts, return_offsets_mapping=True, verbose=False)
    columns = [name for name in ("input_ids", "token_type_ids") if name in encoded]
    for row, text in enumerate(contexts):
        whole = {name: np.array(encoded[name][row], np.int64) for name in columns}
        sides = np.array(encoded.sequence_ids(row), float)
        question, inside = np.flatnonzero(sides == 0), np.flatnonzero(sides == 1)
        offsets = np.reshape(encoded["offset_mapping"][row], (-1, 2))
        context = TokenizedText(text, whole["input_ids"][inside], offsets[inside])
        always = np.union1d(np.flatnonzero(np.isnan(sides)), question[: max_length // 2])
        room, cut = max_length - len(always), len(question) > max_length // 2
        first = int(np.searchsorted(always, inside[0])) if len(inside) else 0
        passages = []
        overlap = overlap_for(stride, room, max_length)
        parts = [window.seen for window in windows(len(inside), room, overlap)]
        if answers and (span := answers[row]):
            [answer] = context.covering([span])
            around = _around(answer, room, len(inside))
            if _holds(around, answer) and not any(_holds(seen, answer) for seen in parts):
                parts.append(around)
        for seen in parts:
            kept = np.union1d(always, inside[seen])
            inputs = {name: values[kept] for name, values in whole.items()}
            none = int(np.argmax(inputs["input_ids"] == tokenizer.cls_token_id))
            passages.append(Passage(inputs, context, seen, first, none, cut))
        yield passages


def misfits(rows: pa.Table, tokenizer: Any, max_length: int) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether its question is cut, and whether no window can hold its answer."""
    spans = first_answers(rows)
    contexts = rows["context"].to_pylist()
    answers = [
        text[slice(*span)] if span else "" for text, span in zip(contexts, spans, strict=True)
    ]
    question, answer = most_tokens(rows["question"]), most_tokens(pa.array(answers, pa.string()))
    # Only these need tokenizing.
    doubtful = np.flatnonzero((question > max_length // 2) | (question + answer > max_length))
    cut, lost = np.zeros((2, len(rows)), bool)
    if len(doubtful):
        own = [spans[row] for row in doubtful]
        by_row = passages_of(rows.take(doubtful), tokenizer, max_length, None, own)
        for row, passages, span in zip(doubtful, by_row, own, strict=True):
            cut[row], lost[row] = passages[0].question_was_cut, is_lost(passages, span)
    return cut, lost


def first_answers(rows: pa.Table) -> list[Span | None]:
    """The answer that each row teaches, if it has one."""
    by_row = rows["answers"].to_pylist()
    return [(a[0]["start"], a[0]["start"] + len(a[0]["text"])) if a else None for a in by_row]


def is_lost(passages: Sequence[Passage], answer: Span | None) -> bool:
    """Whether there is an answer and no window holds it, so that all would teach "no answer"."""
    if answer is None:
        return False
    [tokens] = passages[0].context.covering([answer])
    return not any(_holds(passage.seen, tokens) for passage in passages)


def _holds(seen: slice, answer: slice) -> bool:
    return bool(seen.start <= answer.start < answer.stop <= seen.stop)


def _around(answer: slice, room: int, count: int) -> slice:
    """The window of `room` tokens, among `count`, that has the answer nearest to its middle."""
    start = max(0, min((answer.start + answer.stop - room) // 2, count - room))
    return slice(start, min(start + room, count))


def best_answer(
    passages: Sequence[Passage], logits: Sequence[np.ndarray], longest: int
) -> tuple[Found, Found]:
    """The strongest span of at most `longest` tokens, and the case for giving none.

    `logits` has two rows for each passage: starts and ends. No answer is only as strong as it is
    in the window that most doubts it, since all but one window rightly lack the answer.
    """
    spans, abstentions = [], []
    for passage, both in zip(passages, logits, strict=True):
        total = float(np.logaddexp.reduce(both, axis=1).sum())
        nothing = float(both[:, passage.none].sum())
        abstentions.append(Found(nothing, float(np.exp(nothing - total)), 0, 0))
        if len(offsets := passage.context.offsets[passage.seen]):
            starts, ends = both[:, passage.first : passage.first + len(offsets)]
            following = np.lib.stride_tricks.sliding_window_view(
                np.append(ends, np.full(longest - 1, -np.inf)), longest
            )
            strengths = starts[:, None] + following
            start, further = divmod(int(strengths.argmax()), longest)
            best = float(strengths[start, further])
            bounds = int(offsets[start, 0]), int(offsets[start + further, 1])
            spans.append(Found(best, float(np.exp(best - total)), *bounds))
    return max(spans or abstentions), min(abstentions)
