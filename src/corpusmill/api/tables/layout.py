"""Whether a file is a table, or has one input on each line."""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from corpusmill.corpora.columns import plain_name
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.lines import numbered_lines
from corpusmill.corpora.sources import DataSource
from corpusmill.inference.inputs import InputShape
from corpusmill.utils.errors import InputError

_SAMPLE_LINES = 100
_COLUMN_NAME = re.compile(r"|[^\W\d][\w.-]*( [\w.-]+){0,2}")


def has_header(source: DataSource, names: Sequence[str]) -> bool:
    """Whether a text file starts with a row of tab-separated names, one of them among `names`."""
    lines = _first_lines(source.files[0], source.options.encoding)
    return bool(lines) and "\t" in lines[0] and _has_name(lines[0], names)


def header_delimiter(line: str, shape: InputShape) -> str | None:
    """The delimiter, if a line looks like a table's header, such as `id,text,label`.

    A sentence has a space after its commas, so it is not taken for one.
    """
    names = {"id", *shape.keys}
    for mark in "\t,;":
        cells = [cell.strip('"') for cell in line.split(mark)]
        if len(cells) > 1 and cells[-1] and all(map(_COLUMN_NAME.fullmatch, cells)):
            named = [plain_name(cell) in names for cell in cells]
            # A pair of short texts may have such a word by chance.
            is_pair = mark == "\t" and len(cells) == len(shape.usual)
            return mark if (all(named) if is_pair else any(named)) else None
    return None


def has_rows_below(header: str, lines: Sequence[str], delimiter: str) -> bool:
    """Whether most lines have the header's columns. If not, it is a text such as `call,text`."""
    try:
        rows = [row for row in csv.reader(lines, delimiter=delimiter) if row]
    except csv.Error:
        return False
    fitting = [
        row
        for row in rows
        if len(row) == header.count(delimiter) + 1 and not any(c.startswith(" ") for c in row[1:])
    ]
    return 2 * len(fitting) > len(rows)


def is_keyed_by_role(source: DataSource, shape: InputShape) -> bool:
    """Whether the first line of a JSON Lines file is an input as it stands."""
    with suppress(ValueError, RecursionError):  # An InputError is a ValueError.
        for line in _first_lines(source.files[0], None)[:1]:
            shape.record(json.loads(line))
            return True
    return False


def has_bare_inputs(source: DataSource, shape: InputShape, names: Sequence[str]) -> bool:
    """Whether a CSV or TSV file has no header, and nothing on a line but the model's texts."""
    lines = _first_lines(source.files[0], None)
    if not lines or any(_has_name(line, names) for line in lines):
        return False
    rows = [line.split("\t") for line in lines]
    if any(len(cells) != len(shape.usual) for cells in rows):
        return False
    if source.options.format == "csv" and len(shape.usual) == 1:
        is_delimited = any(2 * sum(mark in line for line in lines) > len(lines) for mark in ",;|")
        if is_delimited or any(line.startswith('"') and line.endswith('"') for line in lines):
            return False
    # Single words above longer texts are likely to be names.
    has_spaces = [any(" " in cell.strip() for cell in cells) for cells in rows]
    return has_spaces[0] or not any(has_spaces)


def _has_name(line: str, names: Sequence[str]) -> bool:
    cells = {plain_name(cell.strip('"')) for mark in "\t,;|" for cell in line.split(mark)}
    return not cells.isdisjoint(map(plain_name, names))


def _first_lines(file: DataFile, encoding: str | None) -> list[str]:
    """Those that are not blank. There are none if they cannot be read, which a reader explains."""
    try:
        lines = (line for _, line in numbered_lines(file, encoding) if line.strip())
        return list(islice(lines, _SAMPLE_LINES))
    except InputError:
        return []
