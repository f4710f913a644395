"""Lists where a role takes text: an input's sentences, and a source's several targets."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.values import (
    STRINGS,
    RowError,
    as_list,
    as_text,
    converted,
    is_blank,
    texts,
)
from corpusmill.corpora.reader import Values

_SENTENCE_BYTES = 20
_WORD_CHARACTERS = 8
_FEWEST_WORDS = 4
_SAMPLE = 100


def first_value(values: Values) -> Any:
    """The first value that is not missing, or None."""
    return next(_filled(values), None)


def _filled(values: Values) -> Iterator[Any]:
    cells = (cell.as_py() for cell in values) if isinstance(values, pa.Array) else values
    return (cell for cell in cells if cell is not None and cell != "")


class TextColumn:
    """Converts one file's values for a text role. Its first rows decide what a cell means."""

    def __init__(self, role: str, first: Values, *, in_table: bool) -> None:
        self._role = role
        self._are_printed = in_table and _are_printed_lists(first, role)
        self._has_references = False

    def convert(self, values: Values, changed: Counter[str]) -> pa.Array:
        """Texts, except that targets become lists if there are lists among them."""
        if self._are_printed:
            values = parsed_where(_is_text_list, values, self._role)
        try:
            return texts(values, self._role)
        except RowError:
            if self._role == "target" and any(isinstance(v, list) for v in as_list(values)):
                return self._references(as_list(values))
            if (sentences := joined(values)) is None:
                raise
        lists = sum(isinstance(value, list) for value in as_list(values))
        changed[f"list of texts joined into one {self._role}"] += lists
        return texts(sentences, self._role)

    def _references(self, cells: list[Any]) -> pa.Array:
        if not self._has_references and _are_words(cells):
            raise RowError(
                next(index for index, cell in enumerate(cells) if isinstance(cell, list)),
                "'target' holds lists of single words, which could be one text or several "
                'references. To join them, set `target: {template: "{COLUMN}"}`; for references, '
                "give each a row.",
            )
        self._has_references = True
        return converted(self._role, STRINGS, _targets, cells)


def _are_printed_lists(values: Values, role: str) -> bool:
    """Whether the cells are lists of texts as pandas or `datasets` prints them in a table.

    A model may well be meant to read or write a list. So JSON never counts, and a source or a
    target counts only if its items are as long as sentences. Only the first cells are asked, and
    a few may be plain, so that appending a row does not change what the others mean.
    """
    cells = list(islice(_filled(values), _SAMPLE))
    lists = list(filter(_is_printed_list, cells))
    if 10 * len(lists) < 9 * len(cells) or not any(cell.startswith("['") for cell in lists):
        return False
    items = []
    for cell in lists:
        with suppress(ValueError):  # `convert` reports a list that was saved with `...`.
            items += list(map(as_text, parse_cell(cell)))
    are_long = len("".join(items).encode(errors="replace")) >= _SENTENCE_BYTES * len(items)
    return are_long or role not in ("source", "target")


def _is_printed_list(cell: Any) -> bool:
    with suppress(ValueError):
        return isinstance(cell, str) and _is_text_list(parse_cell(cell))
    return True


def _is_text_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | None) for item in value)


def parsed_cells(values: Values, name: str) -> list[Any]:
    cells = []
    for index, value in enumerate(as_list(values)):
        try:
            cells.append(parse_cell(value))
        except ValueError as error:
            raise RowError(index, f"'{name}' {error}", name) from None
    return cells


def parsed_where(is_wanted: Callable[[Any], bool], values: Values, name: str) -> list[Any]:
    """Parse the cells that spell out what is wanted. The others stay as they are written."""
    cells = zip(as_list(values), parsed_cells(values, name), strict=True)
    return [parsed if is_wanted(parsed) else cell for cell, parsed in cells]


def joined(values: Values) -> list[str] | None:
    """Each list's texts with a space between them; None if a value is neither that nor a text."""
    cells = as_list(values)
    if not all(isinstance(cell, str | None) or _is_text_list(cell) for cell in cells):
        return None
    return [_with_spaces(cell) if isinstance(cell, list) else as_text(cell) for cell in cells]


def _with_spaces(items: list[Any]) -> str:
    return " ".join(filter(None, (as_text(item).strip() for item in items)))


def _are_words(values: list[Any]) -> bool:
    """Whether the lists look like tokens or keywords, rather than whole texts."""
    lists = [value for value in values if _is_text_list(value)]
    items = [as_text(item) for value in lists for item in value]
    return (
        max(map(len, lists), default=0) >= _FEWEST_WORDS
        and 20 * sum(" " in item.strip() for item in items) < len(items)
        and sum(map(len, items)) < _WORD_CHARACTERS * len(items)
    )


def _targets(value: Any) -> list[str]:
    items = map(as_text, value if isinstance(value, list) else [value])
    return list(dict.fromkeys(item for item in items if item.strip()))


def made_rows(role: str) -> str:
    """The name under which `one_row_for_each` counts the rows that it splits."""
    return f"several {role}s, each made a row"


def one_row_for_each(role: str, table: pa.Table, changed: Counter[str]) -> pa.Table:
    """Rows with one input stay in one split, and scoring pools their targets or positives."""
    lists = table[role].combine_chunks()
    if several := pc.greater(pc.list_value_length(lists), 1).true_count:
        changed[made_rows(role)] += several
    # Under `empty: keep`, a row with an empty list stays.
    lists = pc.if_else(is_blank(lists), pa.scalar([""], STRINGS), lists)
    rows = table.take(np.asarray(pc.list_parent_indices(lists)))
    return rows.set_column(rows.column_names.index(role), role, lists.flatten())
