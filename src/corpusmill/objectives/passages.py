"""A question beside each window of its context, and the best answer among those windows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.objectives.base import Example
from corpusmill.objectives.pieces import Pieces, Span
from corpusmill.objectives.windows import overlap_for, windows


class Passage(NamedTuple):
    """One window."""

    inputs: Example
    context: Pieces
    seen: slice
    """The tokens of the whole context that it holds."""
    first: int
    """Where they start in `input_ids`."""
    none: int
    """The position that stands for "no answer here"."""
    question_was_cut: bool

    def holds(self, answer: slice) -> bool:
        return _holds(self.seen, answer)

    def target(self, answer: slice) -> tuple[int, int]:
        """The positions of the answer's first and last token, if all its tokens are here."""
        if not self.holds(answer):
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
        context = Pieces(text, whole["input_ids"][inside], offsets[inside])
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
