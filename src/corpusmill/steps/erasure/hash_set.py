"""A set of 64-bit row hashes. For millions of rows, Python's own would take gigabytes."""

from collections.abc import Iterable

import numpy as np


class HashSet:
    def __init__(self, parts: Iterable[np.ndarray] = ()) -> None:
        self.values: np.ndarray = np.unique(np.concatenate([np.empty(0, np.uint64), *parts]))

    def __len__(self) -> int:
        return len(self.values)

    def has(self, hashes: np.ndarray) -> np.ndarray:
        """For each hash, whether it is in the set. Unlike `np.isin`, this sorts nothing again."""
        if not len(self):
            return np.zeros(len(hashes), bool)
        nearest = np.searchsorted(self.values, hashes).clip(max=len(self) - 1)
        return np.asarray(self.values[nearest] == hashes)

    def missing(self, hashes: np.ndarray) -> np.ndarray:
        """Those of the hashes that are not in the set."""
        return np.asarray(hashes[~self.has(hashes)])
