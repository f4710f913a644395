"""Applies `labels.map` to the rows of every split, and gives each class one spelling."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from corpusmill.config.sections import Labels
from corpusmill.corpora.converting.values import STRINGS
from corpusmill.data.roles import ID
from corpusmill.objectives.common.label_values import RawLabel
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.utils.errors import InputError

LABEL_ROLES = ("label", "tags")
MAX_LABELS = 50_000

Replacements = Sequence[tuple[RawLabel, RawLabel | None]]
"""Labels or tags as they were read, each with what it becomes. None drops the row."""


class LabelCount(NamedTuple):
    """A distinct label or tag, its number of rows, and the line and id of the first one."""

    value: RawLabel
    rows: int
    line: int
    id: str | None = None


def count_labels(rows: pa.Table) -> list[LabelCount]:
    counts: Counter[Any] = Counter()
    first: dict[Any, int] = {}
    for role in _label_roles(rows):
        for position, cell in enumerate(rows[role].to_pylist()):
            for value in dict.fromkeys(cell) if role == "tags" else [hashable(cell)]:
                counts[value] += 1
                first.setdefault(value, position)
    places = [rows[name] for name in ("_line", ID) if name in rows.column_names]
    return [
        LabelCount(_as_read(value), counts[value], *(each[position].as_py() for each in places))
        for value, position in first.items()
    ]


def scheme_for(settings: Labels, labels: Iterable[LabelCount], *, tags: bool) -> LabelScheme | None:
    """None if there is no map and the labels are scores, or ambiguous, which training reports."""
    rows: Counter[Any] = Counter()
    for label in labels:
        rows[hashable(label.value)] += label.rows
        if len(rows) >= MAX_LABELS:
            break
    values = list(map(_as_read, rows))
    try:
        scheme = LabelScheme.infer(settings, values, rows=list(rows.values()), tags=tags)
    except InputError:
        if settings.map:
            raise
        return None
    return scheme if settings.map or scheme.kind != "regression" else None


def replacements_for(
    scheme: LabelScheme | None, as_read: Iterable[LabelCount], labels: Iterable[LabelCount]
) -> Replacements:
    """`labels` are those of `as_read`, which a corpus that has lists turns into lists."""
    rewritten = (scheme.rewrite(label.value) if scheme else label.value for label in labels)
    pairs = zip((label.value for label in as_read), rewritten, strict=True)
    return [(old, new) for old, new in pairs if old != new]


def relabel(rows: pa.Table, replacements: Replacements) -> pa.Table:
    if not replacements:
        return rows
    new = {hashable(old): value for old, value in replacements}
    for role in _label_roles(rows):
        cells = rows[role].to_pylist()
        if role == "tags":
            cells = [[new.get(tag, tag) for tag in tags] for tags in cells]
        else:
            cells = [new.get(hashable(label), label) for label in cells]
        kind = STRINGS if any(isinstance(cell, list) for cell in cells) else rows[role].type
        column, position = pa.array(cells, kind), rows.column_names.index(role)
        rows = rows.set_column(position, role, column).filter(column.is_valid())
    return rows


def _label_roles(rows: pa.Table) -> list[str]:
    return [role for role in LABEL_ROLES if role in rows.column_names]


def hashable(value: RawLabel) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _as_read(value: Any) -> RawLabel:
    return list(value) if isinstance(value, tuple) else str(value)
