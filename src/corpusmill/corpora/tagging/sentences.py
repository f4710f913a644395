"""Code common to the layouts whose rows must be converted to sentences of tagged words."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from corpusmill.corpora.columns import CARRIED, TASK, values_of
from corpusmill.corpora.converting.values import RowError, as_list, texts
from corpusmill.corpora.options import Column
from corpusmill.corpora.reader import Batch, Reader, chunks


class Sentence(NamedTuple):
    line: int
    tokens: list[str]
    tags: list[str]
    carried: tuple[str, ...]
    """Its values for the columns in `CARRIED`."""
    task: Any = None
    """The id of the task in Label Studio, which may have several annotations."""


def sentence_batches(sentences: Iterable[Sentence], *, with_tasks: bool) -> Iterator[Batch]:
    names = ["tokens", "tags", *CARRIED, TASK] if with_tasks else ["tokens", "tags", *CARRIED]
    for chunk in chunks(sentences):
        lines, tokens, tags, carried, tasks = zip(*chunk, strict=True)
        columns = [tokens, tags, *zip(*carried, strict=True), tasks]
        yield Batch(lines, names, columns.__getitem__)


@dataclass(frozen=True)
class RoleColumns:
    """Gets the values of a role from any batch of a file."""

    by_role: dict[str, Column]
    first: Batch
    reader: Reader

    @property
    def names(self) -> list[str]:
        return list(self.first.names)

    def lines(self, batch: Batch) -> list[int]:
        return [int(line) for line in as_list(batch.lines)]

    def values(self, role: str, batch: Batch) -> list[Any]:
        try:
            return as_list(values_of(self.by_role[role], batch, self.first))
        except RowError as error:
            raise self._fault(error, batch) from None

    def texts(self, role: str, batch: Batch) -> list[str]:
        try:
            return as_list(texts(values_of(self.by_role[role], batch, self.first), role))
        except RowError as error:
            raise self._fault(error, batch) from None

    def carried(self, batch: Batch) -> list[tuple[str, ...]]:
        empty = [""] * len(batch.lines)
        columns = (self.texts(name, batch) if name in self.by_role else empty for name in CARRIED)
        return list(zip(*columns, strict=True))

    def optional(self, role: str, batch: Batch) -> list[Any]:
        """The role's values; all None if the file has no column for it."""
        return self.values(role, batch) if role in self.by_role else [None] * len(batch.lines)

    def _fault(self, error: RowError, batch: Batch) -> Exception:
        return self.reader.fault(self.lines(batch)[error.index], str(error), error.role)
