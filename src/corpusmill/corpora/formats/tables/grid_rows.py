"""Code common to CSV files and worksheets: which rows are data, and checking their widths."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise, takewhile
from operator import itemgetter

from corpusmill.corpora.columns import references
from corpusmill.corpora.formats.tables import totals
from corpusmill.corpora.formats.tables.grid import Layout, Row, non_blank
from corpusmill.corpora.reader import (
    BLANK,
    RECORDS_IN_A_BATCH,
    TOTALS,
    Batch,
    Reader,
    Request,
    chunks,
)

_MAX_FOOTER_ROWS = 8
_MAX_PENDING_ROWS = 20_000
_Chunk = tuple[list[Row], list[int] | None]
"""Rows and their `Batch.end`: the next row's line, and how many rows were read ahead."""


def grid_batches(
    rows: Callable[..., Iterable[Row]],
    layout: Layout,
    reader: Reader,
    hint: str,
    after: list[int] | None = None,
) -> Iterator[Batch]:
    """`rows` starts a pass over the table. `hint` is the advice for a row of the wrong width.

    To go on `after` the end of a batch, `rows` must take the line to start at.
    """
    if reader.request.verbatim:
        yield _batch([], [], layout.names)  # A table without rows has its columns too.
        rows = partial(_without_blank_end, rows, len(layout.names))
    if after:
        line, read_ahead = after
        found = _without_footer(rows(line), rows, layout, reader, read_ahead)
    else:
        found = _without_totals(rows, layout, reader)
    for chunk, end in found:
        cells = list(map(itemgetter(1), chunk))
        # Checking a whole chunk at once is much quicker, and most need nothing else.
        if not (chunk[0][0] > layout.header_line and _are_regular(cells, layout.names)):
            chunk = list(_data_rows(chunk, layout, reader, hint))
            cells = list(map(itemgetter(1), chunk))
        if chunk:
            yield replace(_batch(list(map(itemgetter(0), chunk)), cells, layout.names), end=end)


def _without_blank_end(rows: Callable[[], Iterable[Row]], width: int) -> Iterator[Row]:
    """The rows, of the blank ones only those with a cell for each column and a row below them."""
    blank_lines = array("q")
    for row in rows():
        if "".join(row[1]).strip():
            yield from ((line, [""] * width) for line in blank_lines)
            del blank_lines[:]
            yield row
        elif max(len(row[1]), 1) == width:
            blank_lines.append(row[0])


def _are_regular(rows: list[list[str]], names: list[str]) -> bool:
    """Whether every row has the header's width, a first cell, and is not the header again."""
    if set(map(len, rows)) != {len(names)}:
        return False
    firsts = list(map(itemgetter(0), rows))
    return all(map(str.strip, firsts)) and (names[0] not in firsts or names not in rows)


def _batch(lines: Sequence[int], rows: Sequence[list[str]], names: list[str]) -> Batch:
    return Batch(lines, names, lambda position: list(map(itemgetter(position), rows)))


def _without_totals(
    rows: Callable[[], Iterable[Row]], layout: Layout, reader: Reader
) -> Iterator[_Chunk]:
    """The rows in chunks, without subtotals and totals."""
    remaining = iter(rows())
    head = list(islice(remaining, RECORDS_IN_A_BATCH))
    # Looking for subtotals takes another pass, so it needs a sign of them in the first rows.
    if any(totals.has_subtotal_caption(row[1], above[1]) for above, row in pairwise(head)):
        lines = totals.subtotal_lines(row for row in rows() if row[0] > layout.header_line)
        if lines:
            reader.skipped[TOTALS] += len(lines)
        found = _without_footer(
            (row for row in chain(head, remaining) if row[0] not in lines),
            lambda: (row for row in rows() if row[0] not in lines),
            layout,
            reader,
        )
        # An appended row can change which rows are subtotals, so no pass may start midway.
        return ((chunk, None) for chunk, _ in found)
    return _without_footer(chain(head, remaining), rows, layout, reader)


def _without_footer(
    current: Iterable[Row],
    rows: Callable[[], Iterable[Row]],
    layout: Layout,
    reader: Reader,
    read_ahead: int = 0,
) -> Iterator[_Chunk]:
    """The rows in chunks. Only the last few that are not blank can be totals."""
    current = iter(current)
    pending = list(islice(current, read_ahead))
    for chunk in chunks(current):
        pending += chunk
        filled = (n for n in reversed(range(len(pending))) if "".join(pending[n][1]).strip())
        # A sheet may end in a million blank rows, which must not pile up here.
        start = min(islice(filled, _MAX_FOOTER_ROWS), default=len(pending))
        if len(pending) - start > _MAX_PENDING_ROWS:
            start = len(pending)
        if start and len(chunk) == RECORDS_IN_A_BATCH:
            done, pending = pending[:start], pending[start:]
            yield done, [pending[0][0], len(pending)] if pending else None
    footer = [row for row in non_blank(pending)[-_MAX_FOOTER_ROWS:] if row[0] > layout.header_line]
    for row in _totals(footer, rows, layout, reader):
        reader.skipped[TOTALS] += 1
        pending.remove(row)
    if pending:
        yield pending, None


def _totals(
    last_rows: list[Row], rows: Callable[[], Iterable[Row]], layout: Layout, reader: Reader
) -> Iterator[Row]:
    def is_footer(row: Row) -> bool:
        """Below a totals row there are only others, or notes in the first cell."""
        return totals.has_caption(row[1]) or not any(row[1][1:])

    footer = list(takewhile(is_footer, reversed(last_rows)))
    captioned = [row for row in footer if totals.has_caption(row[1])]
    skips_empty = reader.options.empty in (None, "skip") and len(layout.names) > 1
    for row in captioned:
        data = takewhile(lambda each: each[0] < captioned[-1][0], rows())
        above = (cells for line, cells in data if line > layout.header_line and any(cells))
        # Without a number, as when a formula has no saved value, only the last row is one.
        is_bare = skips_empty and row is footer[0] and not any(row[1][1:])
        if is_bare or totals.is_total(row[1], above):
            yield row


def _data_rows(rows: Iterable[Row], layout: Layout, reader: Reader, hint: str) -> Iterator[Row]:
    width, header_line = len(layout.names), layout.header_line
    named = max((count for count, name in enumerate(layout.names, 1) if name), default=0)
    header = layout.names if header_line else None
    ignore_extra = reader.options.extra_cells == "ignore"
    if ignore_extra and not header:
        named = _cells_in_use(reader.request, width)
    for row in rows:
        line, cells = row
        if line == header_line:
            continue
        has_extra = len(cells) > width and bool("".join(cells[width:]).strip())
        if not "".join(cells).strip():
            if not reader.request.verbatim:
                reader.skipped[BLANK] += 1
            elif line > header_line:
                yield row
        elif line < header_line:
            reader.skipped["line above the header"] += 1
        elif cells == header:
            reader.skipped["repeated header"] += 1
        elif len(cells) == width:
            yield row
        elif len(cells) >= named and not has_extra:
            yield line, cells + [""] * (width - len(cells))
        elif has_extra and ignore_extra:
            reader.changed["cells past the last column ignored"] += 1
            yield row
        else:
            others = "the header has" if header else "most rows have"
            if has_extra or (not header and len(cells) >= _cells_in_use(reader.request, width)):
                hint += " If the last cells are not needed, set `extra_cells: ignore`."
            raise reader.fault(
                line, f"this row has {len(cells)} cell(s) but {others} {width}. {hint}"
            )


def _cells_in_use(request: Request, width: int) -> int:
    """The number of cells up to the last one that the recipe names, in a table without a header."""
    columns = (request.options.columns or {}).values()
    named = [*(each for column in columns for each in references(column))]
    named += filter(None, (request.group_by, request.by_time))
    positions = (re.match(r"\d+", str(reference)) for reference in named)
    return max((int(position[0]) + 1 for position in positions if position), default=width)
