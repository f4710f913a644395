"""Cuts a marked text into the pieces that a report shows, and shortens it around its marks."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from corpusmill.objectives.common.explaining import Mark
from corpusmill.report.content import shortened
from corpusmill.utils.urls import redact

_MAX_CHARACTERS = 700
_MAX_MARKS = 30
_MAX_NOTE_CHARACTERS = 120
# How much of a long text is kept on each side of a mark: the least, and the most.
_MIN_CONTEXT, _MAX_CONTEXT = 25, 150


class Piece(NamedTuple):
    text: str
    kinds: list[str]
    """The kinds of the marks that cover it."""
    notes: list[tuple[str, str]]
    """The kind and the note of each mark that ends with it."""


def pieces_of(text: str, marks: Sequence[Mark] = ()) -> list[Piece]:
    if not marks:
        return [Piece(_without_middle(redact(text), _MAX_CHARACTERS // 2), [], [])]
    is_long = len(text) > _MAX_CHARACTERS
    if is_long or len(marks) > _MAX_MARKS:
        marks = [mark for mark in marks if mark.kind != "right"] or marks
    # The text ends before the first mark that is left out, so that no mistake looks right.
    marks = _around_secrets(text, sorted(marks))
    if left_out := marks[_MAX_MARKS:]:
        marks = marks[:_MAX_MARKS]
        text = f"{text[: max(left_out[0].start, *(mark.end for mark in marks))]}…"
    context = min(_MAX_CONTEXT, max(_MIN_CONTEXT, _MAX_CHARACTERS // (2 * len(marks))))
    edges = sorted({0, len(text), *(edge for mark in marks for edge in (mark.start, mark.end))})
    pieces: list[Piece] = []
    for start, end in pairwise(edges):
        covering = [mark for mark in marks if mark.start <= start and end <= mark.end]
        shown = redact(text[start:end])
        if is_long and len(shown) > context:
            if start == 0 and not covering:
                shown = f"…{shown[-context:]}"
            elif end == len(text) and not covering:
                shown = f"{shown[:context]}…"
            else:
                shown = _without_middle(shown, context)
        ending = [mark for mark in covering if mark.end == end]
        notes = [(str(mark.kind), shortened(mark.note, _MAX_NOTE_CHARACTERS)) for mark in ending]
        kinds = sorted({str(mark.kind) for mark in covering})
        pieces.append(Piece(shown, kinds, notes))
    return pieces


def with_brackets(text: str, marks: Sequence[Mark]) -> str:
    """A marked text for a table's cell, as in "He flew to [Paris](missed: LOC)"."""
    shown, is_open = "", False
    for piece in pieces_of(text, marks):
        shown += f"[{piece.text}" if piece.kinds and not is_open else piece.text
        is_open = bool(piece.kinds) and not piece.notes
        if piece.notes:
            shown += f"]({'; '.join(note for _, note in piece.notes)})"
    return shown


def _without_middle(text: str, each_end: int) -> str:
    if len(text) <= 2 * each_end + len(" … "):
        return text
    return f"{text[:each_end]} … {text[-each_end:]}"


def _around_secrets(text: str, marks: list[Mark]) -> list[Mark]:
    """Widen a mark that cuts a URL with a secret, since neither part would be redacted."""
    for word in re.finditer(r"\S+", text):
        if "://" in word[0] and redact(word[0]) != word[0]:
            inside = range(word.start() + 1, word.end())
            marks = [
                mark._replace(
                    start=word.start() if mark.start in inside else mark.start,
                    end=word.end() if mark.end in inside else mark.end,
                )
                for mark in marks
            ]
    return marks
