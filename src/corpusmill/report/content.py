"""The building blocks of a report, independent of the output format. All text is unescaped."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from corpusmill.utils.urls import redact

Cell = str | int | list[str]
"""Text, a count, or lines of text."""

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

MAX_NAMED = 3


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    figures: range = range(0)
    """The indexes of the numeric columns, which are right-aligned."""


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
    """A bar chart: for each name, its fraction from 0 to 1 in each series."""

    series: Sequence[str]
    fractions: Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    tables: Sequence[Table]
    histograms: Sequence[Histogram] = ()
    bars: Bars | None = None


def visible(text: str) -> str:
    """Redact secrets, and escape line breaks, control characters and bidirectional overrides."""
    return _CONTROL_CHARACTERS.sub(lambda m: m[0].encode("unicode_escape").decode(), redact(text))


def lines_of(cell: Cell) -> list[str]:
    if isinstance(cell, int):
        return [f"{cell:,}"]
    return [visible(line) for line in ([cell] if isinstance(cell, str) else cell)]


def percent(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def figure(number: float) -> str:
    """Three decimals, or fewer for a large number, or more for a small one."""
    if 0 < abs(number) < 0.001 or abs(number) >= 1e9:
        return f"{number:.3g}"
    return f"{number:,.{3 if abs(number) < 10 else 2 if abs(number) < 1000 else 0}f}"


def shortened(text: str, max_length: int) -> str:
    # Redact first, because the password in a cut URL may no longer be recognised.
    text = redact(text)
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], separator: str = ", ") -> str:
    more = [f"and {len(items) - MAX_NAMED:,} more"] if items[MAX_NAMED:] else []
    return separator.join([*items[:MAX_NAMED], *more])
