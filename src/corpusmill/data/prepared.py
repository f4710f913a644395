"""Reading the transform step's artifact, which is the data for every later step."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from corpusmill.data.roles import ID
from corpusmill.data.shards import read_shard
from corpusmill.store import Artifact

DESCRIPTION = "data.json"
RAW_VALID = "valid-as-read"
"""The folder of the validation rows before the transforms, which a sweep scores."""
COLLECTION = "collection"
"""The folder of the documents that a search task's queries are run against."""
TEST_LINES = "test-lines.parquet"
"""The file and line of each test row. It is outside `test/`, whose digest ignores a moved row."""
TWINS = "twins.json"
"""The test inputs that have a near twin in train, and the units that near twins in test leave."""
IDS = "ids"
"""The folder of the rows' ids, apart from the rows so that adding `columns.id` retrains nothing."""


@dataclass(frozen=True)
class Shard:
    """A Parquet file with a column per role. Columns named `_...` are internal."""

    corpus: str
    artifact: Artifact = field(compare=False, repr=False)
    name: str
    digest: str

    @property
    def path(self) -> Path:
        return self.artifact.fetch(self.name)

    def ids(self) -> list[str] | None:
        """Each row's value in `columns.id`. None if its file has no such column."""
        if (name := f"{IDS}/{self.name}") not in self.artifact.files:
            return None
        return list(read_shard(self.artifact.fetch(name))[ID].to_pylist())


def shard_name(split: str, corpus_number: int, shard_number: int) -> str:
    return f"{split}/{corpus_number:03}-{shard_number:06}.parquet"


class PreparedData:
    """`train/` and `valid/` hold rows after all transforms, with randomness off.

    `test/` holds rows as they were read, because a model is scored from raw text. Only
    `redact` has run on them. The same goes for the distinct documents in `collection/`, which
    has only the column `positive`.
    """

    def __init__(self, artifact: Artifact) -> None:
        self.artifact = artifact

    @cached_property
    def _description(self) -> dict[str, Any]:
        return dict(self.artifact.read_json(DESCRIPTION))

    @property
    def corpora(self) -> list[str]:
        return list(self._description["corpora"])

    @property
    def rows(self) -> dict[str, int]:
        return dict(self._description["rows"])

    @property
    def inputs(self) -> list[str]:
        """The task's input roles that every corpus has."""
        return list(self._description["inputs"])

    @cached_property
    def twins(self) -> dict[str, Any] | None:
        """The content of `TWINS`. None for large data without a model, and from older releases."""
        return dict(self.artifact.read_json(TWINS)) if TWINS in self.artifact.files else None

    @cached_property
    def uses_tools(self) -> bool:
        """Whether a row of any split has tools or tool calls."""
        corpora = self.artifact.read_json("report.json")["corpora"].values()
        files = (file for each in corpora for split in each["files"].values() for file in split)
        return any("tool_use" in file for file in files)

    def specials(self, side: str | None = None) -> list[str]:
        """The tokens that the transforms declare for "source", "target" or both, in order."""
        declared = self._description["specials"]
        sides = [side] if side else ["source", "target"]
        return list(dict.fromkeys(token for name in sides for token in declared[name]))

    def shards(self, split: str, corpus: str | None = None) -> list[Shard]:
        corpora = self.corpora
        found = (
            Shard(corpora[int(Path(name).name.split("-")[0])], self.artifact, name, digest)
            for name, digest in self.artifact.under(split).items()
        )
        return [shard for shard in found if corpus in (None, shard.corpus)]
