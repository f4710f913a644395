"""A random sample of a log's distinct inputs, in constant memory."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from corpusmill.api.tables.rows import Rows
from corpusmill.inference.inputs import Record
from corpusmill.utils import progress
from corpusmill.utils.digests import digest_json

MAX_INPUTS = 5000


class LoggedInput(NamedTuple):
    file: str
    line: int
    """Where the input first occurs."""
    record: Record


class Sample(NamedTuple):
    inputs: list[LoggedInput]
    rows: int
    """How many rows of the log had an input."""
    is_whole: bool
    """Whether these are all of its distinct inputs."""


def sample_log(batches: Iterable[Rows], limit: int = MAX_INPUTS) -> Sample:
    """Keep the inputs with the highest hashes. Their order and their repeats then do not matter."""
    kept: dict[str, LoggedInput] = {}
    lowest_first: list[str] = []
    count, is_whole = 0, True
    with progress.track("Reading") as show:
        for count, logged in enumerate(_inputs(batches), start=1):
            if count % 1024 == 0:
                show(count, "rows")
            digest = digest_json(logged.record)
            if digest in kept:
                continue
            kept[digest] = logged
            heapq.heappush(lowest_first, digest)
            if len(kept) > limit:
                del kept[heapq.heappop(lowest_first)]
                is_whole = False
    return Sample([kept[digest] for digest in sorted(kept)], count, is_whole)


def _inputs(batches: Iterable[Rows]) -> Iterator[LoggedInput]:
    for has_word_rows, run in groupby(batches, lambda rows: rows.sentences is not None):
        if has_word_rows:
            yield from _sentences(run)
            continue
        for rows in run:
            for line, record in zip(rows.lines, rows.inputs, strict=True):
                if record:
                    yield LoggedInput(rows.file, line, record)


def _sentences(batches: Iterable[Rows]) -> Iterator[LoggedInput]:
    """Join the rows of a tagger's table that has one word a row."""
    words = (
        (number, LoggedInput(rows.file, line, record))
        for rows in batches
        for number, line, record in zip(rows.sentences or (), rows.lines, rows.inputs, strict=True)
        if record
    )
    for _, run in groupby(words, lambda pair: (pair[0], pair[1].file)):
        sentence = [word for _, word in run]
        tokens = [" ".join(word.record["tokens"]) for word in sentence]
        yield sentence[0]._replace(record={"tokens": tokens})
