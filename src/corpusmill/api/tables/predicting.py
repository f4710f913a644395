"""Writing a table with the model's answers beside each row, in constant memory."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import IO

from corpusmill.api.tables.answers import Answers
from corpusmill.api.tables.rows import Rows, free_name
from corpusmill.api.tables.writers import Writer
from corpusmill.corpora.reader import Values
from corpusmill.inference.predictor import Predictor
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError


@dataclass(frozen=True)
class Survey:
    """What must be known of a table before its first row is written."""

    names: list[str]
    row_count: int | None = None
    """None if the rows have not been read and checked yet."""
    by_word: bool = False
    has_tools: bool = False


@dataclass(frozen=True)
class Written:
    row_count: int
    counts: Counter[str]
    """See `Answers.counts`."""
    columns: dict[str, str]
    """The column for each part of an answer."""
    changed: Counter[str]
    """See `Writer.changed`."""


def survey(batches: Iterable[Rows], writer: type[Writer]) -> Survey:
    """Read the table once without the model, so that a bad last row costs no hours."""
    names: dict[str, None] = {}
    count, by_word, has_tools = 0, set(), False
    with progress.track("Reading") as update:
        for rows in batches:
            names |= dict.fromkeys(rows.columns)
            count += len(rows.lines)
            writer.check(rows, count)
            has_tools = has_tools or any(each.get("tools") for each in rows.inputs if each)
            if any(rows.inputs):
                by_word.add(rows.sentences is not None)
            if len(by_word) > 1:
                problem = "only some of the files have one word a row. Predict on each kind apart."
                raise InputError.at(rows.file, None, problem)
            update(count, "rows")
    return Survey(list(names), count, by_word == {True}, has_tools)


def write_with_answers(
    predictor: Predictor,
    corpus: str,
    batches: Iterable[Rows],
    table: Survey,
    writer_class: type[Writer],
    stream: IO[bytes],
) -> Written:
    answers = Answers(
        predictor,
        corpus,
        flat=writer_class.is_flat,
        by_word=table.by_word,
        has_tools=table.has_tools,
    )
    added: dict[str, str] = {}
    for name in answers.names:
        added[name] = free_name(name, [*table.names, *added.values()])
    count = 0
    with (
        closing(writer_class(stream, [*table.names, *added.values()])) as writer,
        progress.track("Predicting", table.row_count) as update,
    ):
        # The model reads a little ahead, since a sentence or a batch may span two of these.
        to_write, to_answer = _twice(batches)
        all_cells = answers.of(to_answer)
        for rows in to_write:
            if table.row_count is None:
                writer.check(rows, count + len(rows.lines))
            columns: list[Values] = [
                rows.columns.get(name, [None] * len(rows.lines)) for name in table.names
            ]
            cells = []
            for each in islice(all_cells, len(rows.lines)):
                cells.append(each)
                if (count := count + 1) % 64 == 0:
                    update(count, "rows")
            columns += [answers.column(name, cells) for name in added]
            writer.write(columns, rows.is_untyped)
            stream.flush()
        writer.finish()
    return Written(count, answers.counts, added, writer.changed)


def _twice(batches: Iterable[Rows]) -> tuple[Iterator[Rows], Iterator[Rows]]:
    """Like `itertools.tee`, which would keep up to 57 batches that both sides are done with."""
    remaining = iter(batches)

    def side(own: deque[Rows], other: deque[Rows]) -> Iterator[Rows]:
        while True:
            if own:
                yield own.popleft()
            elif (rows := next(remaining, None)) is None:
                return
            else:
                other.append(rows)
                yield rows

    first: deque[Rows] = deque()
    second: deque[Rows] = deque()
    return side(first, second), side(second, first)
