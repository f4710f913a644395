"""Converting a search task's documents and their relevance."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.columns import ColumnError, Selection, plain_name, references
from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.values import STRINGS, RowError, as_list, as_text, converted
from corpusmill.corpora.reader import Batch, Request, Values
from corpusmill.corpora.search_columns import JUDGEMENTS, NEGATIVES

NOT_RELEVANT = "judged not relevant"
_MAX_RELEVANCE = 1_000_000
_DENIALS = ("0", "0.0", "-1", "false", "no")


def document_text(record: Mapping[str, Any]) -> str:
    """The title and the text, joined as BEIR joins them."""
    return f"{as_text(record.get('title'))} {as_text(record['text'])}".strip()


def documents(role: str, values: Values, *, are_printed: bool) -> pa.Array:
    """Each row's distinct documents as a list. With `are_printed`, a cell may spell out a list."""
    return converted(role, STRINGS, partial(_distinct_texts, are_printed=are_printed), values)


def _distinct_texts(cell: Any, are_printed: bool) -> list[str]:
    return list(dict.fromkeys(text for text in _texts(cell, are_printed) if text.strip()))


def _texts(cell: Any, are_printed: bool) -> list[str]:
    if are_printed and isinstance(cell, str) and _are_documents(parsed := parse_cell(cell)):
        return _texts(parsed, are_printed=False)
    if isinstance(cell, list):
        return [text for item in cell for text in _texts(item, are_printed)]
    return [document_text(cell) if _is_record(cell) else as_text(cell)]


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and "text" in value


def _are_documents(value: Any) -> bool:
    """A document such as "[1, 2]" only looks like a list."""
    return isinstance(value, list) and all(
        isinstance(item, str | None) or _is_record(item) for item in value
    )


def relevance(value: Any) -> int:
    text = as_text(value).strip().lower()
    try:
        number = float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        number = math.nan
    if not number.is_integer() or abs(number) > _MAX_RELEVANCE:
        raise ValueError(
            f"holds {value!r:.80}. A relevance is a whole number: 0 for not relevant, and 1 or "
            "more for relevant."
        )
    return int(number)


def refuse_unread_columns(
    batch: Batch, first: Batch, selection: Selection, request: Request
) -> None:
    """Stop where negatives would be lost, or a document that is not relevant would be learnt."""
    given = request.options.columns or {}
    in_use = {name for column in selection.columns.values() for name in references(column)}
    for position, name in enumerate(batch.names):
        is_late = name not in first.names and "negative" not in given
        if is_late and re.fullmatch(NEGATIVES, plain_name(name)):
            raise ColumnError(
                f"'{name}' is missing from the first {len(first.lines):,} rows but comes later. "
                "Give it in the first row too, if only as an empty text."
            )
        if "relevance" in (*given, *selection.columns) or name in in_use:
            continue
        if re.fullmatch(JUDGEMENTS, plain_name(name)):
            for index, cell in enumerate(as_list(batch.column(position))):
                if isinstance(cell, str | int | float) and as_text(cell).lower() in _DENIALS:
                    raise RowError(
                        index,
                        f"'{name}' is {as_text(cell)}, but the document would count as relevant. "
                        f"Set `columns: {{relevance: {name}}}`, or `columns: {{relevance: []}}` "
                        "if the column means something else.",
                    )


def with_defaults(columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Fill the optional roles, so that files with and without them can be in one corpus."""
    rows = len(columns["query"])
    defaults = {"negative": pa.scalar([], STRINGS), "relevance": pa.scalar(1, pa.int32())}
    return {role: pa.repeat(value, rows) for role, value in defaults.items()} | columns


def only_relevant(grades: pa.Array, kept: pa.Array, skipped: Counter[str]) -> pa.Array:
    """The mask `kept`, without the rows whose document is not relevant."""
    irrelevant = pc.and_(kept, pc.less_equal(grades, 0))
    if irrelevant.true_count:
        skipped[NOT_RELEVANT] += irrelevant.true_count
    return pc.and_not(kept, irrelevant)
