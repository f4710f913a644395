"""Finds the column that evidently identifies a file's rows."""

from collections.abc import Sequence

from corpusmill.starter.column import Column
from corpusmill.starter.matching import Reading

# What pandas and spreadsheets number anew with each export identifies nothing.
_ROW_NUMBER = r"(.*_)?(idx|index)|unnamed:_0|_*index_level_0_*"


def id_column(columns: Sequence[Column], reading: Reading) -> str | None:
    """One that is named like an id, has no role, and has a value of its own in every row."""
    found = [
        column
        for column in columns
        if column.has_ids
        and not column.is_named(_ROW_NUMBER)
        and column not in reading.used
        and not column.has_lists
        and len(column.distinct) == len(column.values) > 1
    ]
    plain = [column for column in found if column.own_name == "id"] or found
    return plain[0].name if len(plain) == 1 else None
