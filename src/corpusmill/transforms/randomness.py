"""Random numbers that depend only on a row's seed, not on its batch, thread or process."""

from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_64_intdigest

from corpusmill.transforms.ragged import positions

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class RowRandom:
    """One SplitMix64 sequence per row. It has no state, so all rows can be drawn at once."""

    seeds: np.ndarray

    def fork(self, purpose: str) -> "RowRandom":
        """Derive independent sequences. Drawing twice without a fork gives the same numbers."""
        return RowRandom(_mix(self.seeds ^ np.uint64(xxh3_64_intdigest(purpose.encode()))))

    def uniform(self) -> np.ndarray:
        """One number in [0, 1) for each row."""
        return self.uniform_each(np.ones(len(self.seeds), np.int64))

    def uniform_each(self, counts: np.ndarray) -> np.ndarray:
        """`counts[i]` numbers in [0, 1) for row i, row after row."""
        return np.asarray((self.bits_each(counts) >> np.uint64(11)) * 2.0**-53)

    def bits_each(self, counts: np.ndarray) -> np.ndarray:
        steps = (positions(counts) + 1).astype(np.uint64)
        return _mix(self.seeds.repeat(counts) + steps * _GOLDEN_GAMMA)

    def permutation(self, counts: np.ndarray) -> np.ndarray:
        """Indices that shuffle the `counts[i]` items of row i among themselves."""
        keys = np.arange(len(counts)).repeat(counts) << 32
        keys |= (self.uniform_each(counts) * 2**32).astype(np.int64)
        return keys.argsort(kind="stable")

    def choose(self, counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The indices of `wanted[i]` distinct items of row i, in random order, row after row."""
        return np.asarray(self.permutation(counts)[positions(counts) < wanted.repeat(counts)])


def _mix(state: np.ndarray) -> np.ndarray:
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ (state >> np.uint64(31)))
