"""Shuffling and mixing the corpora into an endless stream of training rows.

The row at each position is computed from the seed, so resuming needs only the position.
"""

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
    """The rows that one corpus contributes to a range of the stream."""

    corpus: int
    rows: np.ndarray
    """Row numbers within the corpus."""
    seeds: np.ndarray
    """For each row, the seed of its noise: a function of the run's seed, epoch and row."""


def corpus_turns(weights: Sequence[int], start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the corpus that supplies it and how many rows that supplied before.

    This is weighted round-robin: each corpus supplies `weight` consecutive rows, in recipe order.
    """
    weight = np.asarray(weights, dtype=np.int64)
    ends = np.cumsum(weight)
    rounds, offsets = np.divmod(np.arange(start, stop), ends[-1])
    corpora = np.searchsorted(ends, offsets, side="right")
    return corpora, rounds * weight[corpora] + offsets - (ends - weight)[corpora]


def noise_seeds(seed: int, corpus: int, epochs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    start = np.random.SeedSequence([seed, corpus]).generate_state(1, np.uint64)
    # Distinct for each epoch and row. The transforms hash a seed before they use it.
    return start + (epochs.astype(np.uint64) << np.uint64(40)) + rows.astype(np.uint64)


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
            rows, epochs = self._rows_at(0, sum(self._sizes), np.arange(start, stop))
            ends = np.cumsum(self._sizes)
            corpora = np.searchsorted(ends, rows, side="right")
            rows -= (ends - self._sizes)[corpora]
        else:
            corpora, positions = corpus_turns(self._weights, start, stop)
            rows, epochs = np.empty_like(positions), np.empty_like(positions)
            for corpus, size in enumerate(self._sizes):
                mask = corpora == corpus
                rows[mask], epochs[mask] = self._rows_at(corpus, size, positions[mask])
        for corpus in np.unique(corpora).tolist():
            mask = corpora == corpus
            yield Draw(
                corpus, rows[mask], noise_seeds(self._seed, corpus, epochs[mask], rows[mask])
            )

    def _rows_at(
        self, stream: int, size: int, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The row and the epoch at each position of a corpus that is reshuffled every epoch."""
        epochs, offsets = np.divmod(positions, size)
        rows = np.empty_like(offsets)
        for epoch in np.unique(epochs).tolist():
            seed, first = (self._seed, stream, epoch), 0
            for blocks in _groups(size, seed):
                length = sum(map(len, blocks))
                mask = (epochs == epoch) & (first <= offsets) & (offsets < first + length)
                if mask.any():
                    rows[mask] = self._shuffled(blocks, (*seed, first))[offsets[mask] - first]
                first += length
        return rows, epochs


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
