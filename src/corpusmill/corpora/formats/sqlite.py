"""SQLite databases."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from corpusmill.corpora.formats.tables.grid import fits
from corpusmill.corpora.opening.archives import member_at
from corpusmill.corpora.opening.files import DataFile, side_file
from corpusmill.corpora.reader import Batch, Reader, batch_of_rows, chunks
from corpusmill.utils.errors import RunError, suggest


class SqliteReader(Reader):
    unit = "row"

    def batches(self) -> Iterator[Batch]:
        with self._connection() as connection:
            tables = _tables(connection)
            if not tables:
                return
            table = self._choose(tables)
            # NOT INDEXED gives the rows in the table's order, whatever indexes it has.
            rows = connection.execute(f"SELECT * FROM {_quoted(table)} NOT INDEXED")
            start = 1
            for chunk in chunks(rows):
                yield batch_of_rows(start, tables[table], chunk)
                start += len(chunk)

    def tables(self) -> dict[str, list[str]]:
        """The column names of each table and view."""
        with self._connection() as connection:
            return _tables(connection)

    def _choose(self, tables: dict[str, list[str]]) -> str:
        if (wanted := self.options.table) is not None:
            if wanted not in tables:
                raise self.fault(None, f"there is no table '{wanted}'. {suggest(wanted, tables)}")
            return wanted
        fitting = [name for name, columns in tables.items() if fits(columns, self.request)]
        names = fitting or list(tables)
        if len(names) > 1:
            problem = f"there are several tables. Set `table` to one of: {', '.join(names)}."
            raise self.fault(None, problem)
        return names[0]

    def _refuse_packed_log(self) -> None:
        if member := member_at(self.file.location):
            archive, log = DataFile(member.archive).archive(member.kind), f"{member.name}-wal"
            if log in archive.names() and archive.size(log):
                raise self.fault(None, f"its newest rows are in '{log}'. Unpack both files.")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        self._refuse_packed_log()
        with ExitStack() as stack:
            path = stack.enter_context(self.file.on_disk())
            try:
                connection = sqlite3.connect(_uri(path), timeout=1, uri=True)
                stack.callback(connection.close)
                connection.execute("PRAGMA trusted_schema = OFF")
                yield connection
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    raise RunError(f"{self.file} is being written by another program.") from None
                raise self.fault(
                    None, f"this cannot be read as a SQLite database ({error}). Check `format`."
                ) from None


def _uri(path: Path) -> str:
    # Unless it is opened as immutable, SQLite locks writers out and may create a log beside the
    # file. A run notices by itself when a file changes while it is read.
    in_use = side_file(path, "wal") or side_file(path, "journal")
    return f"{path.as_uri()}?mode=ro{'' if in_use else '&immutable=1'}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _tables(connection: sqlite3.Connection) -> dict[str, list[str]]:
    listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
    tables = {}
    for (name,) in connection.execute(listing).fetchall():
        if name.startswith("sqlite_"):
            continue
        try:
            cursor = connection.execute(f"SELECT * FROM {_quoted(name)} LIMIT 0")
        except sqlite3.OperationalError as error:
            # A view or virtual table may need a function or extension that only its program has.
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise
        else:
            tables[name] = [column[0] for column in cursor.description]
    return tables
