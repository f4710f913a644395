"""Writing a table batch by batch: the base class, CSV, TSV and JSON Lines."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO, ClassVar

from corpusmill.api.tables.cells import cell_text, json_text, python_values
from corpusmill.api.tables.rows import Rows
from corpusmill.corpora.reader import Values

_FORMULA = re.compile(r"\s*[=+\-@]\s*\S")
_NUMBER = re.compile(r"\s*[+-]([.,]?\d)+([eE][+-]?\d+)?\s*%?\s*")


def is_like_formula(text: str) -> bool:
    """Whether a spreadsheet would run this text, if it found it in a CSV file."""
    return bool(_FORMULA.match(text)) and not _NUMBER.fullmatch(text)


class Writer(ABC):
    is_flat: ClassVar[bool] = True
    """Whether a mapping in an answer is better given a column for each key."""

    def __init__(self, stream: IO[bytes], names: Sequence[str]) -> None:
        self.stream, self.names = stream, names
        self.changed: Counter[str] = Counter()
        """For each sentence on cells that the format could not take as they are, their number."""

    @classmethod
    def check(cls, rows: Rows, count: int) -> None:
        """Refuse what the format cannot hold. `count` is the number of rows up to here."""

    @abstractmethod
    def write(self, columns: Sequence[Values], is_untyped: bool) -> None:
        """Add rows, given as a column for each of `names`."""

    def finish(self) -> None:
        """Complete the file."""

    def close(self) -> None:
        """Remove temporary files, whether or not the file is complete."""


class CsvWriter(Writer):
    delimiter = ","

    def __init__(self, stream: IO[bytes], names: Sequence[str]) -> None:
        super().__init__(stream, names)
        self._write_rows([names])

    def write(self, columns: Sequence[Values], is_untyped: bool) -> None:
        self._write_rows(zip(*map(python_values, columns), strict=True))

    def _write_rows(self, rows: Iterable[Sequence[object]]) -> None:
        line = io.StringIO()
        # With CRLF as its line end, the writer quotes a cell that holds either character.
        writer = csv.writer(line, delimiter=self.delimiter, lineterminator="\r\n")
        lines = []
        for row in rows:
            writer.writerow(map(self._text, row))
            lines.append(line.getvalue().removesuffix("\r\n") + "\n")
            line.seek(0)
            line.truncate()
        self.stream.write("".join(lines).encode())

    def _text(self, value: object) -> str:
        text = cell_text(value)
        if isinstance(value, str) and is_like_formula(text):
            self.changed[
                "got a ' in front, so that no spreadsheet runs them as formulas. In .xlsx, .jsonl "
                "and .parquet they stay as they are"
            ] += 1
            return f"'{text}"
        return text


class TsvWriter(CsvWriter):
    delimiter = "\t"


class JsonLinesWriter(Writer):
    is_flat = False

    def write(self, columns: Sequence[Values], is_untyped: bool) -> None:
        rows = zip(*map(python_values, columns), strict=True)
        lines = (json_text(dict(zip(self.names, row, strict=True))) + "\n" for row in rows)
        self.stream.write("".join(lines).encode())
