"""Which row stands at each position of the endless training stream. Pure arithmetic, so the
position alone says where a resumed run goes on."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# Rows are shuffled within a group of blocks, so that neither memory nor the shards that a window
# reads grow with the corpus.
_BLOCK_ROWS = 20_000
_GROUP_BLOCKS = 64


class Draw(NamedTuple):
    corpus: int
    rows: np.ndarray
    """Row numbers within the corpus."""
    seeds: np.ndarray
    """For each row, the seed of its noise: a function of run seed, pass and row."""


def corpus_turns(weights: Sequence[int], start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """For each position, whose turn it is and how many turns that corpus has had before.

    A round gives each corpus `weight` consecutive turns, in declared order.
    """
    weight = np.asarray(weights, dtype=np.int64)
    ends = np.cumsum(weight)
    rounds, offsets = np.divmod(np.arange(start, stop), ends[-1])
    corpora = np.searchsorted(ends, offsets, side="right")
    return corpora, rounds * weight[corpora] + offsets - (ends - weight)[corpora]


def noise_seeds(seed: int, corpus: int, passes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    start = np.random.SeedSequence([seed, corpus]).generate_state(1, np.uint64)
    # Distinct for each pass and row; the transforms scramble a seed before they use it.
    return start + (passes.astype(np.uint64) << np.uint64(40)) + rows.astype(np.uint64)


class Mix:
    def __init__(self, sizes: Sequence[int], weights: Sequence[int] | None, seed: int) -> None:
        self._sizes = sizes
        self._weights = weights
        self._seed = seed
        self._shuffled = lru_cache(maxsize=len(sizes))(_shuffle_group)

    def draw(self, start: int, stop: int) -> Iterator[Draw]:
        """The rows at positions `start` to `stop`, corpus by corpus."""
        if self._weights is None:
            # One shuffle of all rows: each is seen once an epoch.
            rows, passes = self._walk(0, sum(self._sizes), np.arange(start, stop))
            ends = np.cumsum(self._sizes)
            corpora = np.searchsorted(ends, rows, side="right")
            rows -= (ends - self._sizes)[corpora]
        else:
            corpora, turns = corpus_turns(self._weights, start, stop)
            rows, passes = np.empty_like(turns), np.empty_like(turns)
            for corpus, size in enumerate(self._sizes):
                own = corpora == corpus
                rows[own], passes[own] = self._walk(corpus, size, turns[own])
        for corpus in np.unique(corpora).tolist():
            own = corpora == corpus
            yield Draw(corpus, rows[own], noise_seeds(self._seed, corpus, passes[own], rows[own]))

    def _walk(self, stream: int, size: int, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row and the pass of each turn, in a corpus that is shuffled anew for every pass."""
        passes, places = np.divmod(turns, size)
        rows = np.empty_like(places)
        for number in np.unique(passes).tolist():
            seed, first = (self._seed, stream, number), 0
            for blocks in _groups(size, seed):
                length = sum(map(len, blocks))
                own = (passes == number) & (first <= places) & (places < first + length)
                if own.any():
                    rows[own] = self._shuffled(blocks, (*seed, first))[places[own] - first]
                first += length
        return rows, passes


def _groups(size: int, seed: tuple[int, ...]) -> list[tuple[range, ...]]:
    """All rows, as groups of blocks from anywhere in the corpus."""
    starts = np.random.default_rng(seed).permutation(np.arange(0, size, _BLOCK_ROWS))
    return [
        tuple(range(start, min(start + _BLOCK_ROWS, size)) for start in group.tolist())
        for group in np.array_split(starts, math.ceil(len(starts) / _GROUP_BLOCKS))
    ]


def _shuffle_group(blocks: tuple[range, ...], seed: tuple[int, ...]) -> np.ndarray:
    rows = np.concatenate([np.arange(block.start, block.stop) for block in blocks])
    return np.random.default_rng(seed).permutation(rows)
