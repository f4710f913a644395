"""Word counts, as Arrow tables with the columns `token` and `count`."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.errors import InputError
from corpusmill.vocab.settings import VocabSettings
from corpusmill.vocab.words import Words, plain_text

logger = logging.getLogger(__name__)

COUNTS = pa.schema({"token": pa.string(), "count": pa.int64()})
# Ties go by UTF-8 bytes, which is how Arrow compares strings.
MOST_FREQUENT_FIRST = [("count", "descending"), ("token", "ascending")]
_ROWS_WORTH_MERGING = 500_000


def count_words(rows: pa.Table, roles: Sequence[str]) -> pa.Table:
    words = [Words.of(plain_text(rows, role)).flat for role in roles]
    tally = pc.value_counts(pa.chunked_array(words, pa.string()))
    return pa.Table.from_arrays(tally.flatten(), schema=COUNTS)


def add_counts(tables: Iterable[pa.Table]) -> pa.Table:
    """The sum, most frequent first. Memory follows the distinct words, not the tables."""
    pending = [COUNTS.empty_table()]
    for table in tables:
        pending.append(table.select(COUNTS.names))
        if sum(map(len, pending[1:])) > max(len(pending[0]), _ROWS_WORTH_MERGING):
            pending = [_merge(pending)]
    return _merge(pending).sort_by(MOST_FREQUENT_FIRST)


def without(counts: pa.Table, tokens: Sequence[str]) -> pa.Table:
    return counts.filter(pc.invert(pc.is_in(counts["token"], pa.array(tokens, pa.string()))))


def select_words(counts: pa.Table, settings: VocabSettings) -> pa.Table:
    """The words of the vocabulary, in the order of their ids."""
    counted = counts.num_rows
    counts = counts.filter(pc.greater_equal(counts["count"], settings.min_freq))
    if settings.max_freq is not None:
        counts = counts.filter(pc.less_equal(counts["count"], settings.max_freq))
    if counted and not counts.num_rows:
        logger.warning("No word's count lies between vocab.min_freq and vocab.max_freq.")
    reserved = pa.array(settings.specials, pa.string())
    if clashes := counts["token"].filter(pc.is_in(counts["token"], reserved)).to_pylist():
        raise InputError(
            f"The special token {clashes[0]!r} is also a word in the data. "
            "Take it out of vocab.specials, or out of the data."
        )
    return counts.sort_by(MOST_FREQUENT_FIRST).slice(0, settings.top_k)


def write_counts(counts: pa.Table, path: Path) -> None:
    """As `token<TAB>count` lines."""
    # A first word that starts with U+FEFF would be taken for a byte order mark on reading.
    marked = counts.num_rows and counts["token"][0].as_py().startswith("\ufeff")
    with path.open("w", encoding="utf-8-sig" if marked else "utf-8", newline="\n") as file:
        for batch in counts.to_batches(max_chunksize=100_000):
            lines = pc.binary_join_element_wise(batch["token"], batch["count"].cast("string"), "\t")
            file.writelines(line + "\n" for line in lines.to_pylist())


def _merge(tables: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(tables).group_by("token", use_threads=False)
    summed = sums.aggregate([("count", "sum")])
    return pa.Table.from_arrays([summed["token"], summed["count_sum"]], schema=COUNTS)
