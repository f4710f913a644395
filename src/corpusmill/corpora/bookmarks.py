"""Reading a file on from a bookmark, with the same batches as a pass from its start would give."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from corpusmill.corpora.columns import TASK
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.lines import can_skip_lines
from corpusmill.corpora.reader import Batch, Reader
from corpusmill.utils.digests import digest_json


class Resumable(Reader):
    """A reader of text files that can go on from the `end` of one of its batches.

    Appending to a file may change its last two batches. It may change an earlier one only if it
    also changes `decisions`.
    """

    decisions: object = None
    """What it concluded from the whole file, as JSON. It is set before the first batch."""

    @property
    def files(self) -> list[DataFile]:
        return [self.file]

    @abstractmethod
    def batches_after(self, end: list[int]) -> Iterator[Batch]:
        """The batches that follow the one with this `end`. `batches` has yielded its first."""


class Bookmark(NamedTuple):
    """The state of a pass over a file between two batches."""

    end: list[int]
    decisions: str
    """A digest, because the decisions may quote the file."""
    rows: int
    skipped: dict[str, int]
    changed: dict[str, int]


class DecisionsChangedError(Exception):
    """The appended lines change how the earlier ones are read. Raised before any row is yielded."""


class Bookmarks:
    """Collects the bookmarks of one pass, which may itself start from a bookmark."""

    def __init__(self, start: Bookmark | None = None) -> None:
        self._start = start
        self.passed: list[Bookmark | None] = []
        """For each batch so far, the bookmark after it, if reading can go on from there."""
        self._rows = 0
        self._decisions: str | None = None
        self._first_state: object = None

    def batches(self, reader: Reader) -> Iterator[Batch]:
        """The reader's batches. The first is never skipped, because it decides the columns."""
        self._request = reader.request
        batches = reader.batches()
        first = next(batches, None)
        encoding = reader.options.encoding
        if isinstance(reader, Resumable) and all(can_skip_lines(f, encoding) for f in reader.files):
            self._decisions = digest_json([type(reader).__name__, reader.decisions])
        if self._start and self._start.decisions != self._decisions:
            raise DecisionsChangedError
        if first is None:
            return
        yield first
        if self._start:
            assert isinstance(reader, Resumable)
            reader.skipped.clear()
            reader.skipped.update(self._start.skipped)
            reader.changed.clear()
            reader.changed.update(self._start.changed)
            batches = reader.batches_after(self._start.end)
        yield from batches

    def add(self, batch: Batch, table: pa.Table, state: object) -> pa.Table:
        """Note that `batch` became `table`, and return those of its rows that follow the start.

        `state` is what the conversion carries to the next batch. A resumed pass has only the state
        that the first batch leaves, so there is no bookmark where it differs from that.
        """
        if not self.passed:
            self._first_state = state
            if self._start:
                self.passed.append(self._start)
                self._rows = self._start.rows
                return table.slice(0, 0)
        self._rows += len(table)
        bookmark = None
        # The annotations of one task are merged later, also across batches.
        if self._decisions and batch.end and state == self._first_state and TASK not in batch.names:
            counts = dict(self._request.skipped), dict(self._request.changed)
            bookmark = Bookmark(batch.end, self._decisions, self._rows, *counts)
        self.passed.append(bookmark)
        return table
