"""Excel workbooks."""

import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import openpyxl
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from corpusmill.corpora.converting.values import as_text
from corpusmill.corpora.formats.tables.grid import (
    SAMPLE_ROWS,
    Row,
    find_layout,
    named_header,
    non_blank,
)
from corpusmill.corpora.formats.tables.grid_rows import grid_batches
from corpusmill.corpora.reader import Batch, Reader, TypedText
from corpusmill.utils.errors import InputError, suggest

# The errors that openpyxl passes on for a corrupt file. XML parsers raise SyntaxError.
_CORRUPT_FILE = (BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, ValueError, OSError)
_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


class XlsxReader(Reader):
    version = 3
    libraries = ("openpyxl",)
    unit = "row"

    def batches(self) -> Iterator[Batch]:
        with self.workbook() as workbook:
            yield from self._batches(workbook)

    @contextmanager
    def workbook(self) -> Iterator[Any]:
        with self.file.open() as stream:
            try:
                # It warns of styles and extensions that it does not know; we read only values.
                with warnings.catch_warnings(action="ignore"):
                    workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                with closing(workbook):
                    yield workbook
            except InputError:
                raise
            except _CORRUPT_FILE as error:
                raise self.fault(
                    None,
                    f"this is not a readable workbook ({type(error).__name__}). "
                    "Save it again as .xlsx, without a password.",
                ) from None

    def _batches(self, workbook: Any) -> Iterator[Batch]:
        samples = {}
        for sheet in workbook.worksheets:
            if sheet.sheet_state == "visible" or sheet.title == self.options.sheet:
                rows = (row for row in _rows(sheet) if non_blank([row]))
                if sample := list(islice(rows, SAMPLE_ROWS)):
                    samples[sheet.title] = sample
        if not samples:
            return
        title = self._sheet(samples)
        width = max(len(cells) for _, cells in samples[title])

        def padded(row: Row) -> Row:
            # A worksheet stores no cells past a row's last value, so short rows are not errors.
            return row[0], (row[1] + [""] * width)[:width]

        layout = find_layout([padded(row) for row in samples[title]], self)
        merged = _merged_down(workbook[title], layout.header_line)
        filled: set[int] = set()

        def filled_rows() -> Iterator[Row]:
            cells = _rows(workbook[title], self.request.keeps_crlf, self.request.verbatim)
            return _fill_merged(map(padded, cells), merged, filled)

        yield from grid_batches(filled_rows, layout, self, hint="")
        if filled:
            self.changed["value of a merged cell repeated"] += len(filled)

    def _sheet(self, samples: dict[str, list[Row]]) -> str:
        if (wanted := self.options.sheet) is not None:
            if wanted not in samples:
                raise self.fault(None, f"no sheet '{wanted}' has rows. {suggest(wanted, samples)}")
            return wanted
        fitting = [title for title, rows in samples.items() if named_header(rows, self.request)]
        titles = fitting or list(samples)
        if len(titles) > 1:
            raise self.fault(
                None, f"there are several sheets. Set `sheet` to one of: {', '.join(titles)}."
            )
        return titles[0]


def _rows(sheet: Any, keep_crlf: bool = False, typed: bool = False) -> Iterator[Row]:
    # Some programs state a smaller size than the sheet has, which would cut rows off.
    sheet.reset_dimensions()
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        texts = [_text(cell, keep_crlf) for cell in cells]
        yield number, list(map(_with_value, texts, cells)) if typed else texts


def _with_value(text: str, cell: Any) -> str:
    if cell.value is None or (isinstance(cell.value, str) and cell.data_type != "e"):
        return text
    typed = TypedText(text)
    is_date = isinstance(cell.value, datetime) and is_datetime(cell.number_format) == "date"
    typed.value = cell.value.date() if is_date and cell.value.time() == time() else cell.value
    return typed


def _merged_down(sheet: Any, header_line: int) -> dict[int, list[tuple[int, int]]]:
    """For each row in which merged cells start below the header: their column and last row."""
    # openpyxl gives the ranges only if it loads every cell of the sheet into memory.
    ranges, rest = set(), b""
    with sheet._get_source() as xml:
        while block := xml.read(1 << 20):
            if b"mergeCell" in (text := rest + block):
                ranges.update(_MERGED_RANGE.findall(text))
            rest = text[-100:]
    merged = defaultdict(list)
    for cells in ranges:
        column, first, _, last = range_boundaries(cells.decode())
        if header_line < first < last:
            merged[first].append((column - 1, last))
    return merged


def _fill_merged(
    rows: Iterator[Row], merged: dict[int, list[tuple[int, int]]], filled: set[int]
) -> Iterator[Row]:
    """Repeat a merged cell's value in each row that it spans, and add those rows to `filled`."""
    spanning: dict[int, tuple[int, str]] = {}
    for number, cells in rows:
        # A row with no value of its own only makes the row above it taller.
        if spanning and any(cells):
            for position, (last, value) in spanning.items():
                if number <= last and value and not cells[position]:
                    cells[position] = value
                    filled.add(number)
        for position, last in merged.get(number, ()):
            if position < len(cells):
                spanning[position] = last, cells[position]
        yield number, cells


def _text(cell: Any, keep_crlf: bool) -> str:
    value = cell.value
    if cell.data_type == "e":
        return ""  # a failed formula, such as #N/A
    if isinstance(value, str):
        text = str(unescape(value))
        return text if keep_crlf else text.replace("\r\n", "\n")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return as_text(value)
