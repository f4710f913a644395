"""Converting a search task's documents and their relevance."""

import math
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.values import STRINGS, as_text, converted
from corpusmill.corpora.reader import Values

NOT_RELEVANT = "judged not relevant"
_MAX_RELEVANCE = 1_000_000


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
