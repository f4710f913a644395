"""Writing an Excel workbook, within its limits and with no text that becomes a formula."""

import math
import re
from collections.abc import Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import IO, Any

import openpyxl
from openpyxl.cell import WriteOnlyCell

from corpusmill.api.tables.cells import cell_text, python_values
from corpusmill.api.tables.rows import Rows
from corpusmill.api.tables.writers import Writer
from corpusmill.corpora.reader import Values
from corpusmill.utils.errors import InputError

MAX_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_DIGITS = 15
_OTHER_FORMATS = "Write .csv, .jsonl or .parquet instead."
# The format spells a character that XML forbids as _x000B_, so such a text needs escaping too.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# Only what a spreadsheet shows just as it is written, so neither 007 nor 1.50.
_PLAIN_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,10}|-?(0|[1-9][0-9]{0,5})\.[0-9]{0,3}[1-9]")


class XlsxWriter(Writer):
    def __init__(self, stream: IO[bytes], names: Sequence[str]) -> None:
        super().__init__(stream, names)
        if len(names) > _MAX_COLUMNS:
            raise InputError(f"A worksheet has at most {_MAX_COLUMNS:,} columns. {_OTHER_FORMATS}")
        self._workbook = openpyxl.Workbook(write_only=True)
        self._sheet = self._workbook.create_sheet("rows")
        self._sheet.freeze_panes = "A2"
        self._sheet.append(list(map(self._text_cell, names)))

    @classmethod
    def check(cls, rows: Rows, count: int) -> None:
        if count > MAX_ROWS:
            problem = f"a worksheet has at most {MAX_ROWS:,} rows below its header."
            raise InputError.at(rows.file, None, f"{problem} {_OTHER_FORMATS}")
        for name, values in rows.columns.items():
            for line, value in zip(rows.lines, python_values(values), strict=True):
                if _length(_escaped(cell_text(value))) > _MAX_CHARACTERS:
                    problem = (
                        f"'{name}' has more than the {_MAX_CHARACTERS:,} characters of a cell."
                    )
                    raise InputError.at(rows.file, line, f"{problem} {_OTHER_FORMATS}")

    def write(self, columns: Sequence[Values], is_untyped: bool) -> None:
        for row in zip(*map(python_values, columns), strict=True):
            self._sheet.append([self._cell(value, is_untyped) for value in row])

    def finish(self) -> None:
        self._workbook.save(self.stream)

    def close(self) -> None:
        if not self._sheet.closed:
            self._sheet.close()  # openpyxl removes the sheet's temporary file at exit.

    def _cell(self, value: Any, is_untyped: bool) -> Any:
        if is_untyped and isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value):
            return float(value) if "." in value else int(value)
        if _has_cell_type(value):
            return value
        return self._text_cell(text) if (text := cell_text(value)) else None

    def _text_cell(self, text: str) -> Any:
        text = _escaped(text)
        if _length(text) > _MAX_CHARACTERS:
            self.changed[f"with an answer were cut to {_MAX_CHARACTERS:,} characters"] += 1
            kept = text.encode("utf-16-le")[: 2 * (_MAX_CHARACTERS - 1)]
            text = kept.decode("utf-16-le", errors="ignore") + "…"
        if not text.startswith(("=", "+", "-", "@", "#")):
            return text
        # openpyxl would store =A1 as a formula and #N/A as an error.
        cell = WriteOnlyCell(self._sheet, text)
        cell.data_type = "s"
        cell.quotePrefix = True  # It then stays text when it is edited, too.
        return cell


def _has_cell_type(value: Any) -> bool:
    """Whether a cell holds the value without loss. Others, such as long ids, become text."""
    match value:
        case bool() | timedelta():
            return True
        case int():
            return len(str(abs(value))) <= _MAX_DIGITS
        case float():
            return math.isfinite(value)
        case Decimal():
            return value.is_finite() and len(value.as_tuple().digits) <= _MAX_DIGITS
        case date():
            return value.year >= 1900 and getattr(value, "tzinfo", None) is None
        case time():
            return value.tzinfo is None
    return False


def _escaped(text: str) -> str:
    return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)


def _length(text: str) -> int:
    """Excel counts an emoji as two characters."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2
