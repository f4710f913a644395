"""CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice

from corpusmill.corpora.bookmarks import Resumable
from corpusmill.corpora.formats.tables.grid import (
    SAMPLE_ROWS,
    Row,
    find_layout,
    named_header,
    non_blank,
    usual_width,
)
from corpusmill.corpora.formats.tables.grid_rows import grid_batches
from corpusmill.corpora.formats.tables.quoting import tsv_quoting
from corpusmill.corpora.opening.lines import MAX_ROW_CHARACTERS, numbered_lines
from corpusmill.corpora.reader import Batch
from corpusmill.utils.errors import InputError

Lines = Iterable[tuple[int, str]]


class CsvReader(Resumable):
    version = 3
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
        if not self.options.quoting and self._has_backslash_escapes(head, delimiter):
            quoting = "backslash"
        elif delimiter == "\t" and not self.options.quoting:
            quoting = tsv_quoting(self, self._lines, lambda: self._rows(self._lines(), "\t", "csv"))
        sample = non_blank(islice(self._rows(self._lines(), delimiter, quoting), head[-1][0]))
        if not sample:
            return
        hint = (
            f"Quote any cell that holds {delimiter!r}, or check `delimiter` and `quoting`."
            if quoting != "none"
            else f"Look for a stray or missing {delimiter!r}, or check `quoting`."
        )
        keep_crlf = quoting != "none" and self.request.keeps_crlf

        def rows(start: int = 1) -> Iterator[Row]:
            return self._rows(self._lines(keep_crlf, start), delimiter, quoting)

        layout = find_layout(sample, self)
        self.decisions = [delimiter, self._spaced, quoting, layout]
        self._grid_batches = partial(grid_batches, rows, layout, self, hint)
        yield from self._grid_batches()

    def batches_after(self, end: list[int]) -> Iterator[Batch]:
        return self._grid_batches(end)

    def _lines(self, keep_crlf: bool = False, start: int = 1) -> Iterator[tuple[int, str]]:
        lines = numbered_lines(self.file, self.options.encoding, keep_crlf=keep_crlf, start=start)
        if start > 1:
            return lines
        # Excel's "sep=;" line is not a row.
        first = [line for line in islice(lines, 1) if not re.fullmatch("sep=.\r?", line[1])]
        return chain(first, lines)

    def _has_backslash_escapes(self, head: list[tuple[int, str]], delimiter: str) -> bool:
        """Whether the first rows make a table with Spark's and MySQL's escapes, and not without."""
        # Without quoted cells, a TSV's backslashes are as likely to be text, such as code.
        quoted = (line for _, line in head if delimiter != "\t" or '\t"' in f"\t{line}")
        if not any('\\"' in line or f"\\{delimiter}" in line for line in quoted):
            return False

        def regular_rows(quoting: str) -> int:
            try:
                rows = non_blank(islice(self._rows(self._lines(), delimiter, quoting), SAMPLE_ROWS))
            except InputError:
                return 0
            return round(len(rows) * usual_width(rows)[1])

        return regular_rows("backslash") > regular_rows("csv")

    def _rows(self, lines: Lines, delimiter: str, quoting: str) -> Iterator[Row]:
        if quoting == "none":
            return ((number, line.split(delimiter)) for number, line in lines)
        return self._quoted_rows(iter(lines), delimiter, quoting)

    def _quoted_rows(
        self, lines: Iterator[tuple[int, str]], delimiter: str, quoting: str
    ) -> Iterator[Row]:
        escape = "\\" if quoting == "backslash" else None
        if escape:
            lines = ((number, _only_escapes(line, delimiter)) for number, line in lines)
        always_parse = self._spaced or escape
        has_cr = self.request.keeps_crlf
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
            row_lines(),
            delimiter=delimiter,
            escapechar=escape,
            strict=True,
            skipinitialspace=self._spaced,
        )
        for number, line in lines:
            if '"' not in line and not always_parse:
                yield number, (line.removesuffix("\r") if has_cr else line).split(delimiter)
                continue
            opening.append(line + "\n")
            try:
                yield number, next(parser)
            except csv.Error as error:
                other = "`quoting: none` if quotes are plain text"
                if '\\"' in line and not escape:
                    other = '`quoting: backslash` if \\" stands for a quote'
                raise self.fault(
                    number,
                    f"the quotes in this row do not follow CSV rules ({error}). Close the quote "
                    f"and double those inside it, or set {other}.",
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
                rows.extend(self._rows(head, delimiter, self.options.quoting or "csv"))
        return non_blank(rows or self._rows(head, delimiter, "none"))


def _only_escapes(line: str, delimiter: str) -> str:
    """Double each backslash that escapes nothing, as in C:\\data, which the parser would drop."""
    escaped = ('"', "\\", delimiter, "")
    return re.sub(r"\\(.?)", lambda pair: pair[0] if pair[1] in escaped else "\\" + pair[0], line)


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    spaced = delimiter + " "
    return (
        delimiter in ",;"
        and all(spaced in line for line in lines)
        and all(line.count(delimiter) == line.count(spaced) for line in lines[:1])
    )


class TsvReader(CsvReader):
    delimiters = "\t,;|"
