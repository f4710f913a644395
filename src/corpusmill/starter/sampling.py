"""Reads the first rows of a data file, and guesses the read options that it needs."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corpusmill.config.languages import Languages
from corpusmill.corpora.files import DataFile
from corpusmill.corpora.formats.tmx import TmxReader
from corpusmill.corpora.formats.xlsx import XlsxReader
from corpusmill.corpora.formats.xml import matching_codes
from corpusmill.corpora.options import ReadOptions
from corpusmill.corpora.reader import READERS, Request, format_of
from corpusmill.corpora.values import as_list
from corpusmill.data.roles import ALL_ROLES, Roles
from corpusmill.utils.errors import InputError

# The sample is large because a file sorted by label shows its second class late.
_ROWS = 20_000
_ANY_ROLES = Roles((("text",),), tuple(role for role in ALL_ROLES if role != "text"))
_TABLE_FORMATS = ("csv", "tsv", "xlsx")

_GUESSED = {
    "header": "it says whether the first row holds column names",
    "quoting": "it says whether quotes wrap a cell or are text",
    "sheet": "the workbook has several sheets",
    "languages": "the file leaves the pair or its direction open",
}


@dataclass(frozen=True)
class Sample:
    columns: dict[str, list[Any]]
    """Values by column name or dotted path; by position for a table without a header."""
    options: dict[str, Any]
    """The read options that the file needs."""
    notes: list[str]
    """A comment for each option that is a guess."""


def sample_of(path: Path) -> Sample:
    file = DataFile(str(path))
    named = format_of(file)
    format_name = named or _format_by_content(file)
    first_error = None
    for guessed in _attempts(file, format_name):
        try:
            columns = _columns(file, format_name, guessed)
        except InputError as error:
            first_error = first_error or error
            continue
        if not columns:
            raise InputError.at(path, None, "there are no rows to learn from. Name another file.")
        if guessed.get("header") and not all(map(_looks_like_header, columns)):
            continue
        notes = [f"Check `{option}`, which is a guess: {_GUESSED[option]}." for option in guessed]
        options = ({} if named else {"format": format_name}) | guessed
        if format_name in _TABLE_FORMATS and all(name.isdecimal() for name in columns):
            options["header"] = False
        return Sample(columns, options, notes)
    assert first_error is not None
    raise first_error


def _attempts(file: DataFile, format_name: str) -> Iterator[dict[str, Any]]:
    """The options to try: first none, then guesses for those that a reader requires."""
    yield {}
    request = Request(ReadOptions(), _ANY_ROLES, Counter())
    if format_name == "tmx":
        declared, codes = TmxReader(file, request).languages()
        if len(codes) > 1:
            source = next(iter(matching_codes(declared, codes)), codes[0])
            target = next(code for code in codes if code != source)
            yield {"languages": {"source": source, "target": target}}
    if format_name in _TABLE_FORMATS:
        choices: list[dict[str, Any]] = [{}]
        if format_name == "xlsx":
            choices += [{"sheet": title} for title in _sheets_by_size(XlsxReader(file, request))]
        else:
            choices.append({"quoting": "none"})
        headers: list[dict[str, Any]] = [{}, {"header": True}, {"header": False}]
        yield from filter(None, (choice | header for choice in choices for header in headers))


def _sheets_by_size(reader: XlsxReader) -> list[str]:
    with suppress(InputError), reader.workbook() as workbook:
        sheets = sorted(workbook.worksheets, key=lambda sheet: -(sheet.max_row or 0))
        return [sheet.title for sheet in sheets]
    return []


def _looks_like_header(cell: str) -> bool:
    return len(cell.split()) <= 3 and not cell.endswith((".", "?", "!"))


def _columns(file: DataFile, format_name: str, options: dict[str, Any]) -> dict[str, list[Any]]:
    guessed = dict(options)
    languages = Languages(**guessed.pop("languages")) if "languages" in guessed else None
    by_position = ReadOptions(columns={"text": 0}, format=format_name, **guessed)
    request = Request(by_position, _ANY_ROLES, Counter(), languages, every_column=True)
    columns: dict[str, list[Any]] = defaultdict(list)
    rows = 0
    for batch in READERS.find(format_name)(file, request).batches():
        for position, name in enumerate(batch.names):
            if not name.strip() or batch.names.index(name) != position:
                name = str(position)
            for value in as_list(batch.column(position)):
                for path, leaf in _leaves(name, value):
                    columns[path].append(leaf)
        rows += len(batch.lines)
        if rows >= _ROWS:
            break
    return dict(columns)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Flatten a nested value to dotted paths. Chat messages and QA answers stay whole."""
    match value:
        case None:
            pass
        case [{"role": _}, *_] | [{"text": _, "answer_start": _}, *_] | {"answer_start": _}:
            yield path, value
        case dict():
            for key, inner in value.items():
                yield from _leaves(f"{path}.{key}", inner)
        case [dict() as first, *_]:
            yield from _leaves(f"{path}.0", first)
        case _:
            yield path, value


def _format_by_content(file: DataFile) -> str:
    lines = _columns(file, "text", {}).get("text", [])[:2000]
    rows = [line.split() for line in lines if line.strip()]
    tags = {words[-1] for words in rows}
    if len(rows) < len(lines) and "O" in tags and len(tags) < 100 and min(map(len, rows)) > 1:
        return "conll"
    if rows and all(words[0].startswith("{") and words[-1].endswith("}") for words in rows):
        return "jsonl"
    return "tsv" if 2 * sum("\t" in line for line in lines) > len(rows) else "text"
