"""Which other recipes read the same files or database as the one whose rows are erased.

A row that our source lacks is sure to be gone for another recipe only if that reads nothing else.
With another query, it may still get the row, and then no new run could replace its champion.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from corpusmill.recipe.job import Job
from corpusmill.steps.readings import MUST_PASS_ROWS, Reading
from corpusmill.store import Store
from corpusmill.tracking.erasure import TrackedRun

_QUERY_NAME = re.compile(r"(.+) from \$(\w+)")


class _Location(NamedTuple):
    name: str
    """A file's path, or the variable that names a database."""
    sql: str | None = None


class SharedSources(NamedTuple):
    corpora: set[tuple[str, str]]
    """The (recipe, corpus) pairs that have lost each row that our source lacks. Ours too."""
    recipes: set[str]
    """The other recipes that read any of our files, or our database."""


def shared_sources(
    job: Job, readings: Sequence[Reading], runs: Sequence[TrackedRun]
) -> SharedSources:
    name = job.recipe.name
    last_read = {
        pair: set(_last_read(job.store, *pair, runs))
        for pair in {(reading.recipe, reading.corpus) for reading in readings}
        if pair[1] != MUST_PASS_ROWS
    }
    earlier = {each for (recipe, _), found in last_read.items() if recipe == name for each in found}
    present = set(_locations_of(job))
    checked = present | set(filter(_is_deleted_file, earlier))
    names = _names(present | earlier)
    return SharedSources(
        corpora={(name, reading.corpus) for reading in readings if reading.recipe == name}
        | {pair for pair, found in last_read.items() if found and found <= checked},
        recipes={pair[0] for pair, found in last_read.items() if _names(found) & names} - {name},
    )


def _locations_of(job: Job) -> Iterator[_Location]:
    for corpus, splits in job.parts.items():
        for split_name, sources in splits.items():
            split = job.recipe.data[corpus].splits[split_name]
            if split.sql:
                yield _query(str(split.url_env), split.sql)
            else:
                yield from (_file(str(file)) for source in sources for file in source.files)


def _last_read(
    store: Store, recipe: str, corpus: str, runs: Sequence[TrackedRun]
) -> Iterator[_Location]:
    """The store names a query only by its split and variable. An MLflow run has its text."""
    key = store.read_note("last key", recipe, f"ingest {corpus}") or {}
    for path in key.get("paths", ()):
        if query := _QUERY_NAME.fullmatch(path):
            texts = (run.params.get(f"data.{query[1]}.sql") for run in runs if run.recipe == recipe)
            yield _query(query[2], next(filter(None, texts), ""))
        else:
            yield _file(path)


def _query(variable: str, sql: str) -> _Location:
    return _Location(f"${variable}", " ".join(sql.split()))


def _file(path: str) -> _Location:
    return _Location(os.path.normpath(path))


def _is_deleted_file(location: _Location) -> bool:
    path = Path(location.name)
    return path.is_absolute() and not path.exists()


def _names(locations: Iterable[_Location]) -> set[str]:
    return {location.name for location in locations}
