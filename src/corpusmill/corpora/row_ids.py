"""Lets an error about a row give the row's `columns.id`."""

from collections import deque
from collections.abc import Iterator

from corpusmill.corpora.columns import select, values_of
from corpusmill.corpora.converting.values import RowError, as_list, as_text
from corpusmill.corpora.reader import Batch, Reader
from corpusmill.data.roles import ID


def naming_rows(batches: Iterator[Batch], reader: Reader) -> Iterator[Batch]:
    """Pass the batches on, and keep the last ones for `reader.fault` to find ids in."""
    if (reader.options.columns or {}).get("id", []) == []:
        yield from batches
        return
    if (first := next(batches, None)) is None:
        return
    column = select(first.names, reader.request).columns[ID]
    # Two, because a row may be checked only after the next batch was read.
    recent = deque([first], maxlen=2)

    def find_id(number: int) -> str | None:
        try:
            ids = {
                as_text(cell)
                for batch in recent
                for line, cell in zip(
                    as_list(batch.lines), as_list(values_of(column, batch, first)), strict=True
                )
                if line == number
            }
        except (RowError, ValueError):
            return None  # The id itself is what is wrong.
        return ids.pop() if len(ids) == 1 else None

    reader.find_id = find_id
    yield first
    for batch in batches:
        recent.append(batch)
        yield batch
