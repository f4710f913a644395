"""The interface of a corpus pass."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase

State = TypeVar("State")


class CorpusPass(ABC, Generic[State]):
    """Computes new columns for the rows of one corpus's training files.

    `PassStep` cuts the rows into chunks, and caches what `apply` gives for each. The transform step
    then reads the rows with those columns. Thresholds belong there, so that changing one runs no
    model.
    """

    kind: ClassVar[str]
    """The kind of its step, which is named KIND CORPUS."""
    version: ClassVar[int]
    """Raise it when `apply` gives other results."""
    libraries: tuple[str, ...] = ("tokenizers", "torch", "transformers")
    chunk_rows: ClassVar[int] = 2_000
    """The most rows whose work a kill can lose."""

    def __init__(self, job: Job, corpus: str) -> None:
        self.job = job
        self.corpus = corpus

    @classmethod
    @abstractmethod
    def corpora(cls, job: Job) -> list[str]:
        """The corpora for which the recipe asks for this pass."""

    def check(self) -> None:
        """Raise InputError if the model does not suit. `resolve` calls this, before any work."""

    @abstractmethod
    def model(self) -> PinnedBase | None:
        """The model that it runs, from `job.pass_models` or the base."""

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """All that changes a result, apart from the rows and the model, nested as in the recipe."""

    @abstractmethod
    def reads(self, rows: pa.Table) -> pa.Table:
        """The columns that `apply` needs. Only they are in a chunk's key."""

    @abstractmethod
    def prepare(self, shards: Iterator[pa.Table]) -> State:
        """Load the model, or build an index. This is called only if a chunk is not cached.

        A pass whose state depends on `shards` must have their digest among its `settings`.
        """

    @abstractmethod
    def apply(self, rows: pa.Table, state: State) -> pa.Table:
        """One row of new columns for each of `rows`, which are redacted if the recipe redacts.

        A column that is named after a role replaces that role. Any other name starts with
        `PASS_COLUMN`: transforms can read such a column, and it is not stored with the rows.
        """
