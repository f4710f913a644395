"""Merging the rows of a task that several people annotated."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import Any

import pyarrow as pa

from corpusmill.corpora.columns import TASK
from corpusmill.corpora.converting.values import STRINGS
from corpusmill.corpora.reader import chunks
from corpusmill.data.chat_rows import in_one_form
from corpusmill.data.roles import ID, TIME

MERGED = "further annotation of a task"
DISAGREEMENT = "annotations that disagree"

_Row = dict[str, Any]
_INPUTS = (TASK, "text", "text_pair", "question", "context", "source")


def agreed(tables: Iterator[pa.Table], skipped: Counter[str]) -> Iterator[pa.Table]:
    """Tables that have a `TASK` column lose it, and its neighbouring equal values are merged."""
    if (first := next(tables, None)) is None:
        return
    if TASK not in first.column_names:
        yield from chain([first], tables)
        return
    tables = chain([first], tables)
    if "messages" in first.column_names:  # Only a later table may have calls or weights.
        first, *rest = in_one_form(list(tables))
        tables = chain([first], rest)
    schema = first.drop_columns(TASK).schema
    rows = (row for table in tables for row in table.to_pylist())
    tasks = groupby(rows, lambda row: [row.get(role) for role in _INPUTS])
    for chunk in chunks(row for _, task in tasks for row in _merged(list(task), skipped)):
        for are_lists, run in groupby(chunk, lambda row: isinstance(row.get("label"), list)):
            if are_lists:
                schema = schema.set(schema.get_field_index("label"), pa.field("label", STRINGS))
            yield pa.Table.from_pylist(list(run), schema)


def _merged(rows: list[_Row], skipped: Counter[str]) -> list[_Row]:
    """Other texts are further references, and other spans further answers. Labels must agree."""
    kept = _distinct(rows)
    if len(kept) > 1 and not kept[0].keys() & {"target", "messages"}:
        if not all(row.get("answers") for row in kept):
            skipped[DISAGREEMENT] += len(rows)
            return []
        kept = [{**kept[0], "answers": _distinct(a for row in kept for a in row["answers"])}]
    if len(kept) < len(rows):
        skipped[MERGED] += len(rows) - len(kept)
    return kept


def _distinct(records: Iterable[_Row]) -> list[_Row]:
    first: dict[str, _Row] = {}
    for record in records:
        content = {**record, "_line": None, ID: None, TIME: None}
        if (label := record.get("label")) is not None:
            content["label"] = sorted(label) if isinstance(label, list) else [label]
        first.setdefault(repr(content), record)
    return list(first.values())
