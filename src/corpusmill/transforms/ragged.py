"""Per-row operations on a flat array that holds `counts[i]` items for row i, row after row."""

import numpy as np

from corpusmill.vocab.words import offsets_of


def positions(counts: np.ndarray) -> np.ndarray:
    """Each item's index within its row: 0 1 0 1 2 for the counts 2 and 3."""
    return np.asarray(np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts))


def sum_by_row(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.asarray(np.diff(offsets_of(values)[offsets_of(counts)]))


def sum_before(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each value, the sum of those before it in its row."""
    running = offsets_of(values)
    return np.asarray(running[:-1] - running[offsets_of(counts)[:-1]].repeat(counts))
