"""Chooses the rows that are held out from the training files for valid and test.

Each row has a split hash: a uniform 64-bit hash of its input, or of its group. Test takes the
lowest hashes and valid the highest, each up to a limit. Limits only fall as a corpus grows, so a
row can move from a held-out split to train, but never back or to the other held-out split.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from corpusmill.config.sections import SMALLEST_TEST_FRACTION, TEST_FRACTIONS
from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.objectives import Objective

_MIN_HELD_OUT = 5

HashReader = Callable[[], Iterable[np.ndarray]]
"""Yields the split hashes of a corpus's training files, one shard at a time."""
Limits = Mapping[str, int | list[int]]
"""For each split, which of a shard's rows to set aside: those below a rank, or these hashes."""
Dates = dict[str, list[str]]
"""The first and the last date of each split."""


@dataclass(frozen=True)
class HeldOut:
    """The rows that one corpus holds out for one split."""

    fraction: float
    capped: bool
    """Whether `max_rows` takes less than the fraction."""
    candidate_limit: int
    """Rows that rank below this are set aside before a shard is transformed.

    The exact limit of a capped split falls with every append. This one is rounded up to a power
    of two, so it changes only when the corpus has doubled.
    """
    hashes: np.ndarray
    """The distinct hashes that are held out."""
    shared: int
    """How many more would be, if another corpus did not train on them."""
    dates: Dates | None = None
    """For a hold-out by time, which has no `candidate_limit`."""


def split_hashes(rows: pa.Table, task: type[Objective]) -> np.ndarray:
    """The split hash of each row."""
    if "_group" in rows.column_names:
        return row_hashes(rows, ["_group"])
    return row_hashes(rows, task.split_by) if task.split_by else table_hashes(task.input_key(rows))


def choose(
    corpora: Mapping[str, HashReader],
    wanted: Mapping[str, Mapping[str, float | None]],
    max_rows: int,
) -> dict[str, dict[str, HeldOut]]:
    """The held-out rows by corpus and split. `wanted` has the fractions; None is the default.

    An input that occurs in several corpora is held out only if all of them would hold it out.
    Otherwise it could move from train to test when a small corpus gains a copy of it.
    """
    chosen: dict[str, dict[str, HeldOut]] = {corpus: {} for corpus in corpora}
    for split in dict.fromkeys(split for splits in wanted.values() for split in splits):
        fractions, lowest = {}, {}
        for corpus, shards in corpora.items():
            if split in wanted[corpus]:
                given = wanted[corpus][split]
                fractions[corpus] = default_fraction(shards) if given is None else given
                lowest[corpus] = _lowest_ranks(shards, split, _limit(fractions[corpus]), max_rows)
        trained = trained_on_elsewhere(corpora, split, lowest)
        for corpus, fraction in fractions.items():
            ranks, capped = np.unique(lowest[corpus]), len(lowest[corpus]) == max_rows
            limit = _limit(fraction)
            if capped:
                limit = min(limit, 1 << int(ranks[-1]).bit_length())
            held = np.setdiff1d(ranks, trained)
            shared = len(ranks) - len(held)
            chosen[corpus][split] = HeldOut(fraction, capped, limit, _ranks(held, split), shared)
    return chosen


def shard_limits(held_out: Mapping[str, HeldOut], hashes: Callable[[], np.ndarray]) -> Limits:
    """`hashes` reads the shard's. A shard without new dates has empty limits, and stays cached."""
    return {
        split: np.intersect1d(each.hashes, hashes()).tolist()
        if each.dates
        else each.candidate_limit
        for split, each in held_out.items()
    }


def are_candidates(hashes: np.ndarray, limits: Limits) -> np.ndarray:
    """A mask of the rows that are within the limit of any split."""
    within = [
        np.isin(hashes, np.array(limit, np.uint64))
        if isinstance(limit, list)
        else _ranks(hashes, split) < np.uint64(limit)
        for split, limit in limits.items()
    ]
    return np.asarray(np.any(within, axis=0))


def splits_of(hashes: np.ndarray, held_out: Mapping[str, HeldOut]) -> np.ndarray:
    """The name of each row's split."""
    held = [np.isin(hashes, each.hashes) for each in held_out.values()]
    return np.select(held, list(held_out), "train")


def _ranks(hashes: np.ndarray, split: str) -> np.ndarray:
    """Map hashes to ranks, of which `split` takes the lowest. The mapping is its own inverse."""
    return hashes if split == "test" else ~hashes


def _limit(fraction: float) -> int:
    return int(fraction * 2**64)


def is_too_small(corpora: Iterable[HashReader], fractions: Iterable[float | None]) -> bool:
    """Whether there are too few distinct inputs to hold any out.

    Once the data has grown, some of these rows move to test, as an exception to the rule above.
    A model that trained on them is not scored on them.
    """
    largest = max([*TEST_FRACTIONS.values(), *filter(None, fractions)])
    needed = math.ceil(_MIN_HELD_OUT / largest)
    return _count_distinct((hashes for shards in corpora for hashes in shards()), needed) < needed


def default_fraction(shards: HashReader) -> float:
    distinct = _count_distinct(shards(), max(TEST_FRACTIONS))
    fractions = (fraction for size, fraction in TEST_FRACTIONS.items() if distinct < size)
    return next(fractions, SMALLEST_TEST_FRACTION)


def _count_distinct(shards: Iterable[np.ndarray], enough: int) -> int:
    """Count the distinct hashes, but stop reading once there are `enough`."""
    distinct = np.empty(0, np.uint64)
    for hashes in shards:
        distinct = np.union1d(distinct, hashes)
        if len(distinct) >= enough:
            break
    return len(distinct)


def _lowest_ranks(shards: HashReader, split: str, limit: int, max_rows: int) -> np.ndarray:
    """The lowest `max_rows` ranks below `limit`. All rows with such a rank are held out."""
    lowest = np.empty(0, np.uint64)
    for hashes in shards():
        ranks = _ranks(hashes, split)
        lowest = np.sort(np.append(lowest, ranks[ranks < np.uint64(limit)]))[:max_rows]
    return lowest


def trained_on_elsewhere(
    corpora: Mapping[str, HashReader], split: str, own: Mapping[str, np.ndarray]
) -> np.ndarray:
    """The ranks that one corpus would hold out and that another corpus would train on."""
    proposed = np.unique(np.concatenate(list(own.values())))
    trained = np.empty(0, np.uint64)
    for corpus, shards in corpora.items():
        others = np.setdiff1d(proposed, own[corpus]) if corpus in own else proposed
        if not len(others):
            continue
        for hashes in shards():
            ranks = _ranks(hashes, split)
            ranks = ranks[ranks <= others[-1]]
            trained = np.union1d(trained, ranks[np.isin(ranks, others)])
    return trained
