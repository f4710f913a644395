"""Excel workbooks."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import openpyxl
from openpyxl.utils.escape import unescape

from corpusmill.corpora.formats.grid import (
    SAMPLE_ROWS,
    Row,
    find_layout,
    grid_batches,
    named_header,
    non_blank,
)
from corpusmill.corpora.reader import Batch, Reader
from corpusmill.corpora.values import as_text
from corpusmill.utils.errors import InputError, suggest

# The errors that openpyxl passes on for a corrupt file. XML parsers raise SyntaxError.
_CORRUPT_FILE = (BadZipFile, zlib.error, EOFError, KeyError, SyntaxError, ValueError, OSError)


class XlsxReader(Reader):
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
        yield from grid_batches(map(padded, _rows(workbook[title])), layout, self, hint="")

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


def _rows(sheet: Any) -> Iterator[Row]:
    # Some programs state a smaller size than the sheet has, which would cut rows off.
    sheet.reset_dimensions()
    for number, cells in enumerate(sheet.iter_rows(), start=1):
        yield number, [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        return ""  # a failed formula, such as #N/A
    if isinstance(value, str):
        return str(unescape(value)).replace("\r\n", "\n")
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return as_text(value)
