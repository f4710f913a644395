"""Reading a model's inputs from lines: of standard input, a text file or JSON Lines."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.api.tables.layout import has_rows_below, header_delimiter
from corpusmill.corpora.opening.lines import numbered_lines
from corpusmill.corpora.sources import DataSource
from corpusmill.inference.inputs import InputShape, Record
from corpusmill.inference.search_inputs import InputTypeError
from corpusmill.utils.errors import InputError

_ROWS_TO_LOOK_AT = 20
STANDARD_INPUT = "standard input"
Lines = Path | Sequence[DataSource] | None
"""A file or a pipe in UTF-8, files that need a reader's help, or None for standard input."""


class Line(NamedTuple):
    file: str
    number: int
    given: dict[str, Any]
    """The line's texts by role, or its JSON object."""
    record: Record
    """The model's input. A blank line has an empty one, so that the output stays aligned."""


def read_lines(lines: Lines, shape: InputShape) -> Iterator[Line]:
    """A line is a text, tab-separated texts, or in a .jsonl file an object."""
    if lines is None:
        numbered = _decoded(sys.stdin.buffer, STANDARD_INPUT)
        if not sys.stdin.isatty():  # Someone who types expects an answer before the next line.
            numbered = _refusing_table(numbered, STANDARD_INPUT, shape)
        yield from _parsed(numbered, STANDARD_INPUT, shape)
    elif isinstance(lines, Path):
        try:
            stream = lines.open("rb")
        except OSError as error:
            hint = "To give a text itself, pipe it in: echo TEXT | corpusmill predict MODEL"
            problem = f"Cannot read this file: {error.strerror}. {hint}"
            raise InputError.at(lines, None, problem) from error
        with stream:
            numbered = _refusing_table(_decoded(stream, str(lines)), str(lines), shape)
            is_json = lines.suffix.lower() == ".jsonl"
            yield from _parsed(numbered, str(lines), shape, is_json=is_json)
    else:
        for source in lines:
            numbered = numbered_lines(source.files[0], source.options.encoding)
            yield from _parsed(numbered, source.name, shape)


def _decoded(stream: Iterable[bytes], file: str) -> Iterator[tuple[int, str]]:
    lines = iter(stream)
    first = list(islice(lines, 1))
    if first and b"\n" not in first[0]:
        first = first[0].splitlines()  # The whole file, if its lines end in CR as on an old Mac.
    for number, raw in enumerate(chain(first, lines), start=1):
        try:
            yield number, raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r\n")
        except UnicodeError as error:
            raise InputError.at(file, number, f"{error}. Save it as UTF-8.") from None


def _refusing_table(
    lines: Iterable[tuple[int, str]], file: str, shape: InputShape
) -> Iterator[tuple[int, str]]:
    """Read as lines, a table would have its header, ids and labels answered too."""
    lines = iter(lines)
    start = list(islice(lines, 1))
    if start and (delimiter := header_delimiter(start[0][1], shape)):
        start += islice(lines, _ROWS_TO_LOOK_AT)
        header, *below = (line for _, line in start)
        if has_rows_below(header, below, delimiter):
            raise InputError.at(
                file,
                1,
                "this is a table's header, and each line would be taken for one input. Give the "
                "table as a .csv or .tsv FILE. To answer each line of a FILE as it is, add "
                "`--set format=text`.",
            )
    yield from chain(start, lines)


def _parsed(
    lines: Iterable[tuple[int, str]], file: str, shape: InputShape, *, is_json: bool = False
) -> Iterator[Line]:
    roles = shape.usual
    for number, line in lines:
        if not line.strip():
            if not is_json:
                yield Line(file, number, {}, {})
            continue
        try:
            texts = line.split("\t", len(roles) - 1)
            given = json.loads(line) if is_json else dict(zip(roles, texts, strict=False))
        except ValueError as error:
            raise InputError.at(file, number, f"{error}. Correct the JSON.") from None
        try:
            record = shape.record(given)
        except InputTypeError as error:
            raise InputError.at(file, number, str(error)) from None
        except InputError as error:
            # As in a table, an input that is null gets an empty answer.
            if isinstance(given, dict) and any(given.get(role, "") is None for role in shape.keys):
                yield Line(file, number, given, {})
                continue
            order = "Give them in that order with a tab between, or" if roles[1:] else "Give it"
            hint = f"{order} under the role's name in a .jsonl file."
            raise InputError.at(file, number, f"{error} {hint}") from None
        yield Line(file, number, given if isinstance(given, dict) else {}, record)
