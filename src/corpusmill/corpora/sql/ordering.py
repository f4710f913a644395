"""Puts a result's rows into an order that depends on the rows alone.

A database may return the same rows in any order that ORDER BY leaves open, which would retrain.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

from corpusmill.corpora.columns import plain_name
from corpusmill.corpora.sql.result import encode_row
from corpusmill.corpora.sql.statement import positions_of
from corpusmill.utils.errors import RunError

# Columns that grow as rows are added, the best first. Sorted by these, new rows come last and
# leave the earlier shards cached.
_SERIAL = ("(row)?_?id|pk", "(?!user|customer|account|label|class).*(_id|_no|number)")
_CREATED = (".*(creat|insert|receiv|open).*", "(?!.*(updat|modif)).*(date|time|_at|day).*")
_LARGEST_INTEGER = 2**63 - 1


def in_stable_order(
    names: Sequence[str], rows: Iterable[Sequence[Any]], terms: Sequence[str], *, sort_ties: bool
) -> Iterator[str]:
    """The encoded rows. `terms` are those of ORDER BY, which is kept. Without any, all rows tie."""
    positions = positions_of(terms, names)
    if positions is None or not sort_ties:
        yield from map(encode_row, rows)
        return
    serial, created = _first_named(_SERIAL, names), _first_named(_CREATED, names)

    def with_sort_keys() -> Iterator[tuple[int, int | None, str | None, str]]:
        ties = groupby(rows, lambda row: [row[position] for position in positions])
        for rank, (_, tied) in enumerate(ties):
            for row in tied:
                number = None if serial is None else _as_integer(row[serial])
                time = None if created is None else encode_row([row[created]])
                yield rank, number, time, encode_row(row)

    # A database without a name spills to a file that is already deleted, so a kill leaves no rows.
    with closing(sqlite3.connect("")) as scratch:
        try:
            scratch.execute("CREATE TABLE result (rank, number, time, row)")
            scratch.executemany("INSERT INTO result VALUES (?, ?, ?, ?)", with_sort_keys())
            for (row,) in scratch.execute(
                "SELECT row FROM result ORDER BY rank, number, time, row"
            ):
                yield row
        except sqlite3.OperationalError as error:
            raise RunError(
                f"A query's rows could not be sorted: {error}. Set TMPDIR to a folder with room."
            ) from None


def _first_named(patterns: Sequence[str], names: Sequence[str]) -> int | None:
    for pattern in patterns:
        for position, name in enumerate(names):
            if re.fullmatch(pattern, plain_name(name)):
                return position
    return None


def _as_integer(cell: Any) -> int | None:
    return cell if isinstance(cell, int) and abs(cell) <= _LARGEST_INTEGER else None
