"""Code common to CSV files and worksheets: finding the header."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from corpusmill.corpora.columns import ColumnError, plain_name, references, select
from corpusmill.corpora.reader import Reader, Request
from corpusmill.data.roles import ALL_ROLES

Row = tuple[int, list[str]]
SAMPLE_ROWS = 200
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)*\s*")


class Layout(NamedTuple):
    names: list[str]
    header_line: int
    """0 for a table without a header."""


def non_blank(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if "".join(row[1]).strip()]


def usual_width(rows: Sequence[Row]) -> tuple[int, float]:
    """The most common number of cells, and the fraction of rows that have it."""
    widths = Counter(len(cells) for _, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(len(rows), 1)


def _by_position(request: Request) -> bool:
    """Whether `columns` fills every required role without naming a column."""
    columns = request.options.columns or {}
    forms = (*request.roles.forms, *request.roles.converted)
    return any(set(form) <= set(columns) for form in forms) and all(
        str(reference).isdecimal()
        for column in columns.values()
        for reference in references(column)
    )


def named_header(sample: Sequence[Row], request: Request) -> Row | None:
    """The first row with the wanted column names; None if columns are chosen by position."""
    if request.options.header is False or _by_position(request):
        return None
    for row in sample[:_MAX_TITLE_ROWS]:
        if fits(row[1], request) and (row is sample[0] or not _looks_like_values(row[1], sample)):
            return row
    return None


def _looks_like_values(cells: list[str], sample: Sequence[Row]) -> bool:
    """Whether these are values, like the "text" in a column of message types, and not names."""
    others = [row for _, row in sample if len(row) == len(cells) and row != cells]
    return any(
        cell in ALL_ROLES and any(row[position] == cell for row in others)
        for position, cell in enumerate(cells)
    )


def fits(names: list[str], request: Request) -> bool:
    """Whether these columns fill the task's roles."""
    roles = {role: each for role, each in (request.options.columns or {}).items() if role != "id"}
    options = request.options.model_copy(update={"columns": roles})
    try:
        select(names, replace(request, options=options, group_by=None, by_time=None))
    except ColumnError:
        return False
    return True


def find_layout(sample: Sequence[Row], reader: Reader) -> Layout:
    """`sample` holds the first rows that are not blank; there is at least one."""
    request, header = reader.request, reader.options.header
    if found := named_header(sample, request):
        return Layout(found[1], found[0])
    # Skip title rows, which fill only their first cell, if most rows fill more than that.
    wide = [row for row in sample if "".join(row[1][1:]).strip()]
    line, cells = (wide if 2 * len(wide) > len(sample) else sample)[0]
    if header is None:
        header = not _by_position(request) or _is_header((line, cells), sample, reader)
    if header:
        # Also for a table without rows, a missing column is the first thing to report.
        select(cells, request)
        return Layout(cells, line)
    return Layout([str(position) for position in range(usual_width(sample)[0])], 0)


def _is_header(first: Row, sample: Sequence[Row], reader: Reader) -> bool:
    line, cells = first
    below = [
        row for number, row in sample if number > line and len(row) == len(cells) and row != cells
    ]
    columns = list(zip(cells, zip(*below, strict=True), strict=False))
    numbered = cells == [str(position) for position in range(len(cells))]
    like_names = any(plain_name(cell) in reader.request.roles.allowed for cell in cells) or any(
        not _NUMBER.fullmatch(cell) and cell and all(map(_NUMBER.fullmatch, rest))
        for cell, rest in columns
    )
    like_data = any(map(_NUMBER.fullmatch, cells)) or any(
        cell and cell in rest for cell, rest in columns
    )
    if like_names == like_data or numbered:
        raise reader.fault(
            line,
            f"{cells!r:.200} could be column names or data. Set `header: true` or `header: false`.",
        )
    return like_names
