"""Which rows are held out.

Each row has a draw: a 64-bit hash of its input, or of its group. Test takes the lowest draws and
valid the highest, each up to a limit. Limits only fall as a corpus grows, so a row can move from
a held-out split to train, and never back or to the other held-out split.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from corpusmill.config.sections import SMALLEST_TEST_FRACTION, TEST_FRACTIONS
from corpusmill.data.hashing import row_hashes, table_hashes

if TYPE_CHECKING:
    from corpusmill.objectives import Objective

FEWEST_HELD_OUT = 5

Draws = Callable[[], Iterable[np.ndarray]]
"""The draws of a corpus's training files, one shard at a time."""


@dataclass(frozen=True)
class HeldOut:
    """What one corpus gives to one split."""

    fraction: float
    capped: bool
    """Whether `max_rows` takes less than the fraction."""
    candidate_limit: int
    """Rows that rank below this are set aside before a shard is transformed.

    The exact limit of a capped split falls with every append. This one is rounded up to a power
    of two, so it changes only when the corpus has doubled.
    """
    draws: np.ndarray
    """The distinct draws that are held out."""
    shared: int
    """How many more would be, if another corpus did not train on them."""


def draws(rows: pa.Table, task: type[Objective]) -> np.ndarray:
    """A uniform 64-bit number for each row, equal within a group."""
    if "_group" in rows.column_names:
        return row_hashes(rows, ["_group"])
    return row_hashes(rows, task.split_by) if task.split_by else table_hashes(task.input_key(rows))


def choose(
    corpora: Mapping[str, Draws], wanted: Mapping[str, Mapping[str, float | None]], max_rows: int
) -> dict[str, dict[str, HeldOut]]:
    """By corpus and split. `wanted` has the fractions, with None for the default.

    A draw that stands in several corpora is held out only if all of them would hold it out.
    The opposite rule would take a trained input away when a small corpus gains a copy of it.
    """
    fractions = {
        (corpus, split): _default_fraction(corpora[corpus]) if fraction is None else fraction
        for corpus in corpora
        for split, fraction in wanted[corpus].items()
    }
    lowest = {
        (corpus, split): _lowest_ranks(corpora[corpus], split, _limit(fraction), max_rows)
        for (corpus, split), fraction in fractions.items()
    }
    chosen: dict[str, dict[str, HeldOut]] = {corpus: {} for corpus in corpora}
    for split in dict.fromkeys(split for _, split in fractions):
        own = {c: np.unique(lowest.get((c, split), np.empty(0, np.uint64))) for c in corpora}
        trained = _trained_on_elsewhere(corpora, split, own)
        for corpus in (corpus for corpus in corpora if split in wanted[corpus]):
            fraction, ranks = fractions[corpus, split], own[corpus]
            capped = len(lowest[corpus, split]) == max_rows
            limit = _limit(fraction)
            if capped:
                limit = min(limit, 1 << int(ranks[-1]).bit_length())
            held = np.setdiff1d(ranks, trained)
            shared = len(ranks) - len(held)
            chosen[corpus][split] = HeldOut(fraction, capped, limit, _ranks(held, split), shared)
    return chosen


def are_candidates(drawn: np.ndarray, limits: Mapping[str, int]) -> np.ndarray:
    """Which rows rank below the `candidate_limit` of a split."""
    below = [_ranks(drawn, split) < np.uint64(limit) for split, limit in limits.items()]
    return np.asarray(np.any(below, axis=0))


def splits_of(drawn: np.ndarray, held_out: Mapping[str, HeldOut]) -> np.ndarray:
    """The name of each row's split."""
    held = [np.isin(drawn, each.draws) for each in held_out.values()]
    return np.select(held, list(held_out), "train")


def _ranks(drawn: np.ndarray, split: str) -> np.ndarray:
    """A split takes its lowest ranks. This also turns ranks back into draws."""
    return drawn if split == "test" else ~drawn


def _limit(fraction: float) -> int:
    return int(fraction * 2**64)


def is_too_small(corpora: Iterable[Draws], fractions: Iterable[float | None]) -> bool:
    """Whether the data is a mere sample, which a hold-out would only take training rows from.

    Such data scores no model. So the rows that leave train when it has grown mislead no gate.
    """
    largest = max([*TEST_FRACTIONS.values(), *filter(None, fractions)])
    needed = math.ceil(FEWEST_HELD_OUT / largest)
    return _count_distinct((drawn for shards in corpora for drawn in shards()), needed) < needed


def _default_fraction(shards: Draws) -> float:
    distinct = _count_distinct(shards(), max(TEST_FRACTIONS))
    fractions = (fraction for size, fraction in TEST_FRACTIONS.items() if distinct < size)
    return next(fractions, SMALLEST_TEST_FRACTION)


def _count_distinct(shards: Iterable[np.ndarray], enough: int) -> int:
    """It stops reading once it has counted `enough`."""
    distinct = np.empty(0, np.uint64)
    for drawn in shards:
        distinct = np.union1d(distinct, drawn)
        if len(distinct) >= enough:
            break
    return len(distinct)


def _lowest_ranks(shards: Draws, split: str, limit: int, max_rows: int) -> np.ndarray:
    """The ranks of up to `max_rows` rows. The last one's group is held out whole all the same."""
    lowest = np.empty(0, np.uint64)
    for drawn in shards():
        ranks = _ranks(drawn, split)
        lowest = np.sort(np.append(lowest, ranks[ranks < np.uint64(limit)]))[:max_rows]
    return lowest


def _trained_on_elsewhere(
    corpora: Mapping[str, Draws], split: str, own: Mapping[str, np.ndarray]
) -> np.ndarray:
    """The ranks that one corpus would hold out, and that another has and would not."""
    proposed = np.unique(np.concatenate(list(own.values())))
    trained = np.empty(0, np.uint64)
    for corpus, shards in corpora.items():
        others = np.setdiff1d(proposed, own[corpus])
        for drawn in shards() if len(others) else ():
            ranks = _ranks(drawn, split)
            ranks = ranks[ranks <= others[-1]]
            trained = np.union1d(trained, ranks[np.isin(ranks, others)])
    return trained
