"""Word counts, as Arrow tables with the columns `token` and `count`."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.vocab.words import Words, plain_text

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


def _merge(tables: list[pa.Table]) -> pa.Table:
    sums = pa.concat_tables(tables).group_by("token", use_threads=False)
    summed = sums.aggregate([("count", "sum")])
    return pa.Table.from_arrays([summed["token"], summed["count_sum"]], schema=COUNTS)
