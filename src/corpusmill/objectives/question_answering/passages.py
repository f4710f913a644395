"""A question beside each window of its context, and the best answer among those windows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.models import hf
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.windows import overlap_for, windows
from corpusmill.tokenizer.token_counts import token_upper_bound
from corpusmill.tokenizer.tokenized import Span, TokenizedText


class Passage(NamedTuple):
    """A question with one window of its context."""

    inputs: Example
    context: TokenizedText
    seen: slice
    """The tokens of the whole context that it holds."""
    first: int
    """Where they start in `input_ids`."""
    null: int
    """The position that stands for "no answer here"."""
    question_was_cut: bool

    def target(self, answer: slice) -> tuple[int, int]:
        """The positions of the answer's first and last token, if all its tokens are here."""
        if not _holds(self.seen, answer):
            return self.null, self.null
        shift = self.first - self.seen.start
        return answer.start + shift, answer.stop - 1 + shift


class Candidate(NamedTuple):
    logit: float
    """The logits of its start and its end, added."""
    probability: float
    start: int
    end: int


def passages_of(
    rows: pa.Table,
    tokenizer: hf.Tokenizer,
    max_length: int,
    stride: int | None,
    answers: Sequence[Span | None] = (),
) -> Iterator[list[Passage]]:
    """The passages of each row. A question is cut to at most half of `max_length`.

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
        # Every window repeats the special tokens and the question.
        fixed = np.union1d(np.flatnonzero(np.isnan(sides)), question[: max_length // 2])
        room, cut = max_length - len(fixed), len(question) > max_length // 2
        first = int(np.searchsorted(fixed, inside[0])) if len(inside) else 0
        passages = []
        overlap = overlap_for(stride, room, max_length)
        slices = [window.seen for window in windows(len(inside), room, overlap)]
        if answers and (span := answers[row]):
            [answer] = context.covering([span])
            around = _around(answer, room, len(inside))
            if _holds(around, answer) and not any(_holds(seen, answer) for seen in slices):
                slices.append(around)
        for seen in slices:
            kept = np.union1d(fixed, inside[seen])
            inputs = {name: values[kept] for name, values in whole.items()}
            null = int(np.argmax(inputs["input_ids"] == tokenizer.cls_token_id))
            passages.append(Passage(inputs, context, seen, first, null, cut))
        yield passages


def cut_questions_and_lost_answers(
    rows: pa.Table, tokenizer: hf.Tokenizer, max_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row, whether its question is cut, and whether no window can hold its answer."""
    spans = first_answers(rows)
    contexts = rows["context"].to_pylist()
    answers = [text[slice(*at)] if at else "" for text, at in zip(contexts, spans, strict=True)]
    question, answer = (
        token_upper_bound(rows["question"]),
        token_upper_bound(pa.array(answers, pa.string())),
    )
    # Only the rows whose upper bounds exceed the limit need tokenizing.
    maybe_long = np.flatnonzero((question > max_length // 2) | (question + answer > max_length))
    cut, lost = np.zeros((2, len(rows)), bool)
    if len(maybe_long):
        own = [spans[row] for row in maybe_long]
        by_row = passages_of(rows.take(maybe_long), tokenizer, max_length, None, own)
        for row, passages, span in zip(maybe_long, by_row, own, strict=True):
            cut[row], lost[row] = (
                passages[0].question_was_cut,
                answer_fits_no_window(passages, span),
            )
    return cut, lost


def first_answers(rows: pa.Table) -> list[Span | None]:
    """The character span of each row's first answer, which is the one that training uses."""
    by_row = rows["answers"].to_pylist()
    return [(a[0]["start"], a[0]["start"] + len(a[0]["text"])) if a else None for a in by_row]


def answer_fits_no_window(passages: Sequence[Passage], answer: Span | None) -> bool:
    """Whether there is an answer but no window contains it whole."""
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
) -> tuple[Candidate, Candidate]:
    """The best span of at most `longest` tokens, and the "no answer" candidate.

    `logits` has two rows for each passage: starts and ends. "No answer" gets its lowest score over
    the windows, because it is correct in every window that does not contain the answer.
    """
    spans, abstentions = [], []
    for passage, both in zip(passages, logits, strict=True):
        total = float(np.logaddexp.reduce(both, axis=1).sum())
        nothing = float(both[:, passage.null].sum())
        abstentions.append(Candidate(nothing, float(np.exp(nothing - total)), 0, 0))
        if len(offsets := passage.context.offsets[passage.seen]):
            starts, ends = both[:, passage.first : passage.first + len(offsets)]
            padded = np.append(ends, np.full(longest - 1, -np.inf))
            sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, longest)
            start, extent = divmod(int(sums.argmax()), longest)
            best = float(sums[start, extent])
            bounds = int(offsets[start, 0]), int(offsets[start + extent, 1])
            spans.append(Candidate(best, float(np.exp(best - total)), *bounds))
    return max(spans or abstentions), min(abstentions)
