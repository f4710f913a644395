"""Rewrites a SQLite database, so that no byte of a deleted row is left in its files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from corpusmill.utils.errors import RunError

_BUSY_SECONDS = 120


@contextmanager
def opened(database: Path) -> Iterator[sqlite3.Connection]:
    """A connection that waits for a server's transactions, and starts none by itself."""
    try:
        with closing(sqlite3.connect(database, _BUSY_SECONDS, isolation_level=None)) as connection:
            yield connection
    except sqlite3.OperationalError as error:
        raise RunError(f"{database}: {error}. Run this again, and it goes on.") from None


def compact(database: Path) -> None:
    """Deleted rows stay in free pages and in the write-ahead log. A server may keep running."""
    with opened(database) as connection:
        connection.execute("VACUUM")
        [(is_blocked, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if is_blocked:
            raise sqlite3.OperationalError("another program keeps reading it")
