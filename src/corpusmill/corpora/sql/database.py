"""A read-only connection to the database that an environment variable names.

No message here holds the URL or a part of it. Drivers quote it in theirs, so those are reworded.
"""

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Connection, Engine, NullPool
from sqlalchemy.exc import ArgumentError, DBAPIError, NoSuchModuleError, SQLAlchemyError

from corpusmill.utils.errors import InputError, RunError, require_extra

_ROWS_IN_A_FETCH = 1000
_CONNECT_SECONDS = 20
_SQLITE_BUSY_SECONDS = 10
# A user and a password inside an example URL would be taken out of the message as secrets.
_EXAMPLES = "sqlite:///tickets.db or postgresql://HOST/DATABASE with USER:PASSWORD@ before HOST"
# Drivers give no error code for a failed connection, so their words must tell.
_REFUSALS = {
    "authentication|password|access denied|login failed|pg_hba|role .* does not exist": (
        "refused the user or the password"
    ),
    "database .* does not exist|unknown database": "is not on its server",
    "permission denied for database": "is closed to that user",
    "certificate|does not support ssl": "cannot be reached with these SSL options",
    "invalid (dsn|.*option|.*value)|unexpected keyword": "has an option that its driver refuses",
}
# SQLSTATE: a lost connection, a conflict, a lack of resources, a lock, a shutdown or a timeout.
_PASSING_STATES = ("08", "40", "53", "55P03", "57", "58")
_PASSING_SQLITE_CODES = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR", "SQLITE_PROTOCOL")


class Database:
    """One transaction, so that all its queries see the same state of the data."""

    def __init__(self, variable: str, folder: Path) -> None:
        """A relative path of a SQLite file starts at `folder`."""
        self._variable = variable
        self._name = f"The database in ${variable}"
        self._url = self._read_url()
        self._connection = self._connect(self._engine(folder))

    def close(self) -> None:
        """Roll the transaction back. Nothing is ever committed."""
        with suppress(SQLAlchemyError):
            self._connection.close()

    @contextmanager
    def query(self, sql: str) -> Iterator[tuple[list[str], Iterator[Sequence[Any]]]]:
        """The names of the result's columns, and its rows from a server-side cursor."""
        # Without parameters, the driver leaves colons and percent signs alone.
        options = {"no_parameters": True, "yield_per": _ROWS_IN_A_FETCH}
        try:
            with self._connection.exec_driver_sql(sql, execution_options=options) as result:
                yield list(result.keys()), iter(result)
        except SQLAlchemyError as error:
            raise self._query_error(error) from None
        except (ValueError, OverflowError) as error:  # Such as a date with a five-digit year.
            raise InputError(
                f"{self._name} gave a value that its driver cannot read: {error!s:.200}. "
                "Correct it there, or leave its row or column out of `sql`."
            ) from None

    def _read_url(self) -> URL:
        if not (text := os.environ.get(self._variable, "").strip()):
            raise InputError(
                f"The environment variable {self._variable} is not set. Set it to the database's "
                f"URL, such as {_EXAMPLES}. For a deployment, set it before `corpusmill up` or "
                "the worker starts."
            )
        try:
            url = sqlalchemy.make_url(text)
        except (ArgumentError, ValueError):
            raise self._malformed() from None
        # After an @ in the password, the rest of it would be taken for the host.
        if url.password and "@" in f"{url.host}{url.database}":
            raise self._malformed()
        return url

    def _malformed(self) -> InputError:
        return InputError(
            f"${self._variable} holds no database URL. Write it as {_EXAMPLES}. In a password, "
            "write %40 for @."
        )

    def _engine(self, folder: Path) -> Engine:
        if self._url.get_backend_name() == "sqlite":
            connect = partial(_open_sqlite, self._sqlite_file(folder))
            return sqlalchemy.create_engine("sqlite://", creator=connect, poolclass=NullPool)
        url = self._url
        if url.get_backend_name() in ("postgresql", "postgres"):
            url = _with_postgres_driver(url)
        try:
            engine = sqlalchemy.create_engine(url, poolclass=NullPool)
        except NoSuchModuleError:
            raise InputError(
                f"SQLAlchemy does not know the kind of database in ${self._variable}. Correct what "
                "stands before ://, or install the package of that dialect."
            ) from None
        except ImportError as error:
            raise InputError(
                f"{self._name} needs the driver '{error.name}', which is not installed. Install it."
            ) from None
        except (ArgumentError, ValueError, TypeError):
            raise self._malformed() from None
        if engine.dialect.is_async:
            raise InputError(f"${self._variable} names an asyncio driver. Name a plain one.")
        return engine

    def _sqlite_file(self, folder: Path) -> Path:
        path = Path((self._url.database or "").removeprefix("file:")).expanduser()
        # A deployed run has no useful working directory, and a shell's user may well mean theirs.
        found = {each.resolve() for each in (folder / path, path) if each.is_file()}
        if len(found) > 1:
            raise InputError(
                f"The relative path in ${self._variable} names one file beside the recipe and "
                "another in the working directory. Make it absolute, as in sqlite:////data/a.db."
            )
        if not found:
            raise InputError(
                f"There is no SQLite file at the path in ${self._variable}. A relative path, as in "
                f"sqlite:///a.db, starts at the recipe's folder, {folder}. An absolute path has "
                "four slashes, as in sqlite:////data/a.db."
            )
        return found.pop()

    def _connect(self, engine: Engine) -> Connection:
        try:
            return _read_only(engine.connect())
        except (SQLAlchemyError, OSError, TypeError, ValueError) as error:
            if engine.dialect.name == "sqlite":
                raise self._query_error(error) from None
            for words, problem in _REFUSALS.items():
                if re.search(words, str(error), re.IGNORECASE):
                    raise InputError(f"{self._name} {problem}. Correct the URL.") from None
            raise RunError(
                f"{self._name} cannot be reached. Check that it is running, and the URL's host "
                "and port."
            ) from None

    def _query_error(self, error: Exception) -> Exception:
        cause = error.orig if isinstance(error, DBAPIError) else error
        if getattr(error, "connection_invalidated", False):
            return RunError(f"{self._name} closed the connection during the query.")
        first, *more = str(cause).strip().splitlines() or [type(cause).__name__]
        hints = [line.removeprefix("HINT:").strip() for line in more if line.startswith("HINT:")]
        said = ". ".join(line.rstrip(".") for line in (first, *hints))
        for part in filter(None, (self._url.password, self._url.host, self._url.username)):
            said = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", "***", said)
        if _may_pass(cause):
            return RunError(f"{self._name} could not finish the query: {said:.300}.")
        if getattr(cause, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CANTOPEN"):
            return InputError(f"{self._name} cannot be opened: {said}. Check the file.")
        return InputError(
            f"{self._name} refused the query: {said:.300}. Correct `sql`, which may only read."
        )


def _open_sqlite(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{file.as_uri()}?mode=ro", _SQLITE_BUSY_SECONDS, uri=True)
    connection.text_factory = _text_or_bytes
    return connection


def _text_or_bytes(cell: bytes) -> str | bytes:
    """SQLite stores text that is not UTF-8 too. The reader refuses it, and can name its row."""
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell


def _with_postgres_driver(url: URL) -> URL:
    """Use the driver that is installed. SQLAlchemy's default differs between its releases."""
    driver = url.drivername.partition("+")[2]
    if driver in ("", "asyncpg"):
        driver = "psycopg" if find_spec("psycopg") else "psycopg2"
    if driver == "psycopg2":
        require_extra("psycopg2", "postgres", "A query to PostgreSQL")
    if driver.startswith("psycopg") and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(_CONNECT_SECONDS)})
    return url.set(drivername=f"postgresql+{driver}")


def _read_only(connection: Connection) -> Connection:
    match connection.dialect.name:
        case "postgresql":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        case "mysql" | "mariadb" | "oracle":
            connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        case "sqlite":  # The file is opened read-only, and the driver begins no transaction.
            connection.exec_driver_sql("BEGIN")
    return connection


def _may_pass(cause: BaseException | None) -> bool:
    state = getattr(cause, "pgcode", None) or getattr(cause, "sqlstate", None) or ""
    sqlite_code = getattr(cause, "sqlite_errorname", "")
    return state.startswith(_PASSING_STATES) or sqlite_code.startswith(_PASSING_SQLITE_CODES)
