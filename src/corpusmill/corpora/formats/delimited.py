"""CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from corpusmill.corpora.formats.grid import (
    SAMPLE_ROWS,
    Row,
    find_layout,
    grid_batches,
    named_header,
    non_blank,
    usual_width,
)
from corpusmill.corpora.formats.quoting import tsv_quoting
from corpusmill.corpora.lines import MAX_ROW_CHARACTERS
from corpusmill.corpora.reader import Batch, Reader
from corpusmill.utils.errors import InputError

Lines = Iterable[tuple[int, str]]


class CsvReader(Reader):
    delimiters = ",;\t|"
    """The delimiters that are detected. The first is the default."""
    _spaced = False
    """Whether the file was typed with a space after each delimiter."""

    def batches(self) -> Iterator[Batch]:
        head = list(islice((line for line in self._lines() if line[1].strip()), SAMPLE_ROWS))
        if not head:
            return
        delimiter = self.options.delimiter or self._delimiter(head)
        self._spaced = _is_spaced([line for _, line in head if delimiter in line], delimiter)
        quoting: str = self.options.quoting or "csv"
        if delimiter == "\t" and not self.options.quoting:
            quoting = tsv_quoting(self, self._lines, lambda: self._rows(self._lines(), "\t", "csv"))
        sample = non_blank(islice(self._rows(self._lines(), delimiter, quoting), head[-1][0]))
        if not sample:
            return
        hint = (
            f"Quote any cell that holds {delimiter!r}, or check `delimiter` and `quoting`."
            if quoting == "csv"
            else f"Look for a stray or missing {delimiter!r}, or check `quoting`."
        )
        rows = self._rows(self._lines(), delimiter, quoting)
        yield from grid_batches(rows, find_layout(sample, self), self, hint)

    def _lines(self) -> Iterator[tuple[int, str]]:
        lines = self.lines()
        # Excel's "sep=;" line is not a row.
        yield from (line for line in islice(lines, 1) if not re.fullmatch("sep=.", line[1]))
        yield from lines

    def _rows(self, lines: Lines, delimiter: str, quoting: str) -> Iterator[Row]:
        if quoting == "none":
            return ((number, line.split(delimiter)) for number, line in lines)
        return self._quoted_rows(iter(lines), delimiter)

    def _quoted_rows(self, lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        opening: list[str] = []

        def row_lines() -> Iterator[str]:
            """The line that opens a row, then as many more as its quoted cells span."""
            while True:
                if opening:
                    yield opening.pop()
                elif numbered := next(lines, None):
                    yield numbered[1] + "\n"
                else:
                    return

        parser = csv.reader(
            row_lines(), delimiter=delimiter, strict=True, skipinitialspace=self._spaced
        )
        for number, line in lines:
            if '"' not in line and not self._spaced:
                yield number, line.split(delimiter)
                continue
            opening.append(line + "\n")
            try:
                yield number, next(parser)
            except csv.Error as error:
                raise self.fault(
                    number,
                    f"the quotes in this row do not follow CSV rules ({error}). Close the quote "
                    "and double those inside it, or set `quoting: none` if quotes are plain text.",
                ) from None

    def _delimiter(self, head: Lines) -> str:
        samples = {delimiter: self._sample(head, delimiter) for delimiter in self.delimiters}
        headers = {
            delimiter: header
            for delimiter, sample in samples.items()
            if (header := named_header(sample, self.request))
        }
        if headers:
            return min(headers, key=lambda delimiter: headers[delimiter][0])
        shapes = {delimiter: usual_width(sample) for delimiter, sample in samples.items()}
        fits = {delimiter: fraction for delimiter, (width, fraction) in shapes.items() if width > 1}
        best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
        if "\t" in best:
            return "\t"
        if len(best) > 1:
            raise self.fault(
                None, f"{' or '.join(map(repr, best))} could separate the cells. Set `delimiter`."
            )
        return best[0] if best else self.delimiters[0]

    def _sample(self, head: Lines, delimiter: str) -> list[Row]:
        rows: list[Row] = []
        if self.options.quoting != "none":
            # The sample may end inside a quoted cell, and quotes may turn out to be plain text.
            with suppress(InputError):
                rows.extend(self._rows(head, delimiter, "csv"))
        return non_blank(rows or self._rows(head, delimiter, "none"))


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    spaced = delimiter + " "
    return (
        delimiter in ",;"
        and all(spaced in line for line in lines)
        and all(line.count(delimiter) == line.count(spaced) for line in lines[:1])
    )


class TsvReader(CsvReader):
    delimiters = "\t,;|"
