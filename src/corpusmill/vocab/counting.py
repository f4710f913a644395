"""Word counts, as Arrow tables with the columns `token` and `count`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.utils.errors import InputError
from corpusmill.vocab.settings import VocabSettings
from corpusmill.vocab.words import Words

logger = logging.getLogger(__name__)

COUNTS = pa.schema({"token": pa.string(), "count": pa.int64()})
# Ties are broken by UTF-8 bytes, which is how Arrow compares strings.
MOST_FREQUENT_FIRST = [("count", "descending"), ("token", "ascending")]


def count_tokens(columns: Sequence[Words]) -> pa.Table:
    counts = pc.value_counts(pa.chunked_array([words.flat for words in columns], pa.string()))
    return pa.Table.from_arrays(counts.flatten(), schema=COUNTS)


def merge_counts(tables: Iterable[pa.Table]) -> pa.Table:
    """Sum the counts of equal tokens. The result is not sorted."""
    sums = pa.concat_tables(tables).group_by("token", use_threads=False)
    summed = sums.aggregate([("count", "sum")])
    return pa.Table.from_arrays([summed["token"], summed["count_sum"]], schema=COUNTS)


def without(counts: pa.Table, tokens: Sequence[str]) -> pa.Table:
    return counts.filter(pc.invert(pc.is_in(counts["token"], pa.array(tokens, pa.string()))))


def select_words(tables: Iterable[pa.Table], settings: VocabSettings) -> Iterator[pa.Table]:
    """Apply the frequency limits and `top_k` to counts that are sorted by descending count."""
    counted = in_range = 0
    reserved = pa.array(settings.specials, pa.string())
    for counts in tables:
        counted += counts.num_rows
        counts = counts.filter(pc.greater_equal(counts["count"], settings.min_freq))
        if settings.max_freq is not None:
            counts = counts.filter(pc.less_equal(counts["count"], settings.max_freq))
        if (
            reserved_words := counts["token"]
            .filter(pc.is_in(counts["token"], reserved))
            .to_pylist()
        ):
            raise InputError(
                f"The special token {reserved_words[0]!r} is also a word in the data. "
                "Take it out of vocab.specials, or out of the data."
            )
        yield counts.slice(0, settings.top_k and max(settings.top_k - in_range, 0))
        in_range += counts.num_rows
    if counted and not in_range:
        logger.warning("No word's count lies between vocab.min_freq and vocab.max_freq.")


def write_counts(tables: Iterable[pa.Table], path: Path) -> int:
    """Write `token<TAB>count` lines, and return how many."""
    written = 0
    with path.open("wb") as file:
        for batch in (batch for table in tables for batch in table.to_batches(100_000)):
            counts = batch["count"].cast("string")
            lines = pc.binary_join_element_wise(batch["token"], "\t", counts, "\n", "")
            # A first word that starts with U+FEFF would be taken for a byte order mark on reading.
            if not written and len(lines) and lines[0].as_py().startswith("\ufeff"):
                file.write("\ufeff".encode())
            all_lines = pa.ListArray.from_arrays([0, len(lines)], lines)
            file.write(pc.binary_join(all_lines, "")[0].as_buffer())
            written += len(lines)
    return written
