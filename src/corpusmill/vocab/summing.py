"""Adding up word counts in bounded memory, however many distinct words there are."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.data.spilling import partition
from corpusmill.vocab.counting import COUNTS, MOST_FREQUENT_FIRST, merge_counts

WORDS_IN_MEMORY = 500_000
_GROUPS_IN_A_RUN = 64
# Words with at least this count are sorted in memory. By Zipf's law, about 1 in 64 words are.
_FREQUENT = 64
_CHUNK_WORDS = 200_000


def sum_counts(tables: Iterable[pa.Table], scratch: Path) -> Iterator[pa.Table]:
    """Yield the summed counts in chunks, most frequent first. `scratch` takes temporary files."""
    with tempfile.TemporaryDirectory(dir=scratch) as temporary:
        folder = Path(temporary)
        # Bucket the words by count. They arrive alphabetically, so each bucket is already sorted.
        bucketed = (
            (words, -np.minimum(words["count"].to_numpy(), _FREQUENT))
            for words in _alphabetical(tables, folder)
        )
        for bucket, chunks in partition(bucketed, folder):
            if bucket == -_FREQUENT:
                yield pa.concat_tables(chunks).sort_by(MOST_FREQUENT_FIRST)
            else:
                yield from chunks


def small_sum(tables: Iterable[pa.Table]) -> pa.Table | None:
    """The summed counts in one table, in no order; None if they do not fit in memory."""
    pending = [COUNTS.empty_table()]
    for table in tables:
        pending.append(table)
        if sum(map(len, pending)) > 2 * WORDS_IN_MEMORY:
            pending = [merge_counts(pending)]
            if len(pending[0]) > WORDS_IN_MEMORY:
                return None
    return merge_counts(pending)


def corrected(summed: Callable[[], Iterable[pa.Table]], change: pa.Table) -> Iterator[pa.Table]:
    """Add `change`, whose counts may be negative, to a result of `sum_counts`, and keep its order.

    Only the words in `change` move, so this is far quicker than summing again.
    """
    change = change.filter(pc.not_equal(change["count"], 0))
    changed_words = change["token"].combine_chunks()
    counts, stays = change["count"].to_numpy().copy(), []
    for table in summed():
        positions = pc.index_in(table["token"], changed_words)
        before = table["count"].filter(positions.is_valid())
        counts[positions.drop_null().to_numpy()] += before.to_numpy()
        stays.append(positions.is_null())
    moved = pa.table([changed_words, counts], schema=COUNTS).filter(counts > 0)
    moved = moved.sort_by(MOST_FREQUENT_FIRST)
    for table, mask in zip(summed(), stays, strict=True):
        if kept := table.filter(mask):
            # The moved words that follow all of this table's wait for a later one.
            [due] = _insertion_points(moved, kept.slice(len(kept) - 1))
            inserted, moved = moved.slice(0, due), moved.slice(due)
            points = _insertion_points(kept, inserted)
            order = np.insert(np.arange(len(kept)), points, len(kept) + np.arange(due))
            yield pa.concat_tables([kept, inserted]).take(order)
    yield moved


def _insertion_points(ordered: pa.Table, words: pa.Table) -> np.ndarray:
    """For each of `words`, how many rows of `ordered` precede it. Arrow has no `searchsorted`."""
    low, high = np.zeros(len(words), np.int64), np.full(len(words), len(ordered))
    while (is_open := low < high).any():
        middle = (low + high) // 2
        probes = ordered.take(np.minimum(middle, len(ordered) - 1))
        lead = probes["count"].to_numpy() - words["count"].to_numpy()
        wins_tie = pc.less(probes["token"], words["token"]).to_numpy()
        precedes = is_open & ((lead > 0) | ((lead == 0) & wins_tie))
        low, high = np.where(precedes, middle + 1, low), np.where(precedes, high, middle)
    return low


def in_even_chunks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in chunks of one size, so that equal sums are written as equal bytes."""
    pending = COUNTS.empty_table()
    for table in tables:
        pending = pa.concat_tables([pending, table])
        while len(pending) >= _CHUNK_WORDS:
            yield pending.slice(0, _CHUNK_WORDS).combine_chunks()
            pending = pending.slice(_CHUNK_WORDS)
    if len(pending):
        yield pending.combine_chunks()


def _alphabetical(tables: Iterable[pa.Table], folder: Path) -> Iterator[pa.Table]:
    """An external merge sort: write sorted runs, then sum one range of tokens at a time."""
    runs: list[Path] = []
    firsts: list[str] = []
    group = max(WORDS_IN_MEMORY // _GROUPS_IN_A_RUN, 1)
    for run in _partial_sums(tables):
        runs.append(folder / f"run-{len(runs)}")
        pq.write_table(run, runs[-1], row_group_size=group, use_dictionary=False, compression="lz4")
        firsts += run["token"].take(np.arange(0, len(run), group)).to_pylist()
    # Python sorts by code point and Arrow by UTF-8 bytes, which gives the same order.
    bounds = sorted(set(sorted(firsts)[::_GROUPS_IN_A_RUN]))
    for low, high in pairwise([*bounds, None]):
        within = pc.field("token") >= low
        within = within if high is None else within & (pc.field("token") < high)
        # Parquet's statistics let the filter skip row groups outside the range.
        slices = [pq.read_table(run, filters=within, use_threads=False) for run in runs]
        yield slices[0] if len(slices) == 1 else merge_counts(slices).sort_by("token")


def _partial_sums(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    for table in tables:
        pending.append(table.select(COUNTS.names))
        if sum(map(len, pending)) > 2 * WORDS_IN_MEMORY:
            pending = [merge_counts(pending)]
            if len(pending[0]) > WORDS_IN_MEMORY:
                yield pending.pop().sort_by("token")
    if sum(map(len, pending)):
        yield merge_counts(pending).sort_by("token")
