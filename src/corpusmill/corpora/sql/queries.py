"""Runs a recipe's queries, and stores each result under its digest."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, TYPE_CHECKING

from corpusmill.corpora.options import Split
from corpusmill.corpora.sql.ordering import in_stable_order
from corpusmill.corpora.sql.result import FORMAT_VERSION, ROWS, QueryResult, write_result
from corpusmill.corpora.sql.statement import order_terms
from corpusmill.store import Key, Store
from corpusmill.utils.digests import digest_json

if TYPE_CHECKING:
    from corpusmill.corpora.sql.database import Database

_reused: ContextVar[dict[str, QueryResult]] = ContextVar("reused results")


@contextmanager
def reusing_results(results: Iterable[QueryResult] = ()) -> Iterator[None]:
    """In this block a query runs at most once, so that a sweep's variants get the same rows."""
    token = _reused.set({result.query: result for result in results})
    try:
        yield
    finally:
        _reused.reset(token)


class Queries:
    """The queries of one run. Those to one database share a transaction until `close`."""

    def __init__(self, *, store_rows: bool = True) -> None:
        self._store_rows = store_rows
        self._databases: dict[str, Database] = {}
        self._results = _reused.get({})

    def close(self) -> None:
        while self._databases:
            self._databases.popitem()[1].close()

    def result(self, split: Split, *, joins_rows: bool = False) -> QueryResult:
        """With `joins_rows`, an ordered query's rows stay exactly as the database gives them."""
        assert split.sql and split.url_env
        terms = order_terms(split.sql)
        sort_ties = not (terms and joins_rows)
        query = digest_json([split.sql, split.url_env, sort_ties])
        if query in self._results:
            return self._results[query]
        with tempfile.TemporaryFile() as copy:
            try:
                with self._database(split.url_env, split.folder).query(split.sql) as (names, rows):
                    ordered = in_stable_order(names, rows, terms, sort_ties=sort_ties)
                    digest, size = write_result(names, ordered, copy)
            except BaseException:
                self.close()  # PostgreSQL takes no other query in a transaction that failed.
                raise
            key = Key("query", FORMAT_VERSION, inputs={"rows": digest}, libraries=["pyarrow"])
            if self._store_rows:
                Store.from_environment().ensure(key, lambda folder: _save(copy, folder))
        self._results[query] = QueryResult(
            query=query, digest=digest, artifact=key.name, size=size, is_ordered=bool(terms)
        )
        return self._results[query]

    def _database(self, variable: str, folder: Path) -> "Database":
        from corpusmill.corpora.sql.database import Database

        if variable not in self._databases:
            self._databases[variable] = Database(variable, folder)
        return self._databases[variable]


def _save(copy: IO[bytes], folder: Path) -> None:
    copy.seek(0)
    with (folder / ROWS).open("wb") as file:
        shutil.copyfileobj(copy, file)
