"""Turns a file's columns into those that a recipe can name, with a dotted path into records."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.conversations import is_conversation
from corpusmill.corpora.converting.tool_definitions import defines_tools
from corpusmill.corpora.tagging.span_records import holds_spans
from corpusmill.starter import tools
from corpusmill.starter.annotation_tools import Table, label_studio_columns
from corpusmill.starter.column import Column

_MAX_DEPTH = 8
_MAX_COLUMNS = 500
_BRACKETS = ("[", "{", "(")
# As Tevatron and DPR name their lists of records, which the search roles take whole.
_DOCUMENT_LISTS = "(positive|(hard_)?negative)_(passages|ctxs)"


def columns_of(table: Table) -> list[Column]:
    table, usual_names = label_studio_columns(table)
    flat: Table = {}
    for name, values in table.items():
        flat.update(_paths(name, _parsed(values), _MAX_DEPTH))
    return [
        Column(name, position, values, usual_names.get(name, ""))
        for position, (name, values) in enumerate(flat.items())
    ]


def _parsed(values: list[Any]) -> list[Any]:
    """Cells are parsed only if most hold lists or records, and not text that looks like one."""
    if not any(isinstance(value, str) and value.lstrip()[:1] in _BRACKETS for value in values):
        return values
    parsed = list(values)
    for index, value in enumerate(values):
        with suppress(ValueError):
            parsed[index] = parse_cell(value)
    filled = [value for value in parsed if value not in (None, "")]
    nested = sum(isinstance(value, list | dict) for value in filled)
    return parsed if 2 * nested > len(filled) else values


def _paths(path: str, values: list[Any], depth: int) -> Iterator[tuple[str, list[Any]]]:
    filled = [value for value in values if value not in (None, "", [], {})][:200]
    are_documents = re.fullmatch(_DOCUMENT_LISTS, path)
    are_tools = path.strip().lower() in tools.NAMES and any(map(defines_tools, filled))
    if not (filled and depth) or are_documents or are_tools or _stays_whole(filled):
        yield path, values
    elif isinstance(filled[0], dict):
        inner: Table = defaultdict(lambda: [None] * len(values))
        for index, value in enumerate(values):
            for key, item in value.items() if isinstance(value, dict) else ():
                if key in inner or len(inner) < _MAX_COLUMNS:
                    inner[key][index] = item
        for key, items in inner.items():
            yield from _paths(f"{path}.{key}", items, depth - 1)
    else:
        lists = [value if isinstance(value, list) else [] for value in values]
        # No layout takes three records, so one of a longer list is always named as left out.
        for n in range(min(max(map(len, lists)), 3)):
            items = [records[n] if n < len(records) else None for records in lists]
            yield from _paths(f"{path}.{n}", items, depth - 1)


def _stays_whole(filled: list[Any]) -> bool:
    """Whether the values are plain, or are records that a role takes as they are."""
    first = filled[0][0] if isinstance(filled[0], list) else filled[0]
    if not isinstance(first, dict):
        return True
    is_answer = "text" in first and ("answer_start" in first or "start" in first)
    return is_answer or is_conversation([first]) or holds_spans(filled)
