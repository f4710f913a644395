"""What a report consists of, whichever way it is shown. All text in it is plain text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from corpusmill.utils.urls import redact

Cell = str | int | list[str]
"""Text, a count, or lines of text."""

_UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

MOST_NAMED = 3


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    figures: range = range(0)
    """The columns that hold figures, and so are aligned on the right."""


@dataclass(frozen=True)
class Histogram:
    title: str
    unit: str
    counts: Sequence[int]
    start: float
    bin_width: float
    open_ended: bool = False
    """Whether the last bin also holds all that lies beyond it."""


@dataclass(frozen=True)
class Bars:
    """For each name, its share from 0 to 1 in each series."""

    series: Sequence[str]
    shares: Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: Sequence[Table]
    histograms: Sequence[Histogram] = ()
    bars: Bars | None = None


def visible(text: str) -> str:
    """One line without secrets, in which no character can steer a terminal or turn text round."""
    return _UNSEEN.sub(lambda found: found[0].encode("unicode_escape").decode(), redact(text))


def lines_of(cell: Cell) -> list[str]:
    if isinstance(cell, int):
        return [f"{cell:,}"]
    return [visible(line) for line in ([cell] if isinstance(cell, str) else cell)]


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def shortened(text: str, most: int) -> str:
    # Redacted first: half a URL no longer shows which part of it is a password.
    text = redact(text)
    return text if len(text) <= most else f"{text[: most - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - MOST_NAMED:,} more"] if items[MOST_NAMED:] else []
    return separator.join([*items[:MOST_NAMED], *more])
