"""Where each test row is in the user's files.

Scores are cached by the content of the test rows, so they hold no file name or line number.
These are looked up in the current run's data, and stay right when a row moves.
"""

from typing import Any, NamedTuple

from corpusmill.data.prepared import TEST_LINES
from corpusmill.data.shards import read_shard
from corpusmill.recipe.job import Job
from corpusmill.store import Artifact


class Location(NamedTuple):
    file: str
    """A URL is without its secrets."""
    unit: str
    """What `line` counts: "line", "row" or "record"."""
    line: int
    id: str | None = None
    """The row's value in `columns.id`."""

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


Locations = dict[str, list[Location]]
"""By corpus, in the order of its test rows, so that `Result.row` is the index."""


def source_names(job: Job) -> dict[str, dict[str, list[tuple[str, str]]]]:
    """The name and the unit of each file, by corpus and by the split that lists it."""
    return {
        corpus: {split: [(s.name, s.unit) for s in sources] for split, sources in splits.items()}
        for corpus, splits in job.parts.items()
    }


def read_locations(job: Job, data: Artifact) -> Locations:
    names = source_names(job)
    locations: Locations = {corpus: [] for corpus in names}
    for row in read_shard(data.fetch(TEST_LINES)).to_pylist():
        file, unit = names[row["corpus"]][row["split"]][row["file"]]
        locations[row["corpus"]].append(Location(file, unit, row["line"], row.get("id")))
    return locations
