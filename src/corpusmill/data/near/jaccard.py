"""Character 5-grams (shingles), and the exact Jaccard similarity of pairs of texts."""

from collections.abc import Sequence

import numpy as np

from corpusmill.data.near.texts import Parts, lengths, ranges, slices

SHINGLE = 5
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHARACTERS_AT_ONCE = 1 << 20


def shingles(parts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The 64-bit hashes of all parts' shingles, and the offset at which each part's begin.

    A part of under five characters is one shingle, so it resembles only an equal part.
    """
    padded = [part.ljust(SHINGLE, "\n") for part in parts]
    characters = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    windows = len(characters) - SHINGLE + 1
    hashes = np.zeros(windows, np.uint64)
    for position in range(SHINGLE):
        hashes += characters[position : position + windows]
        hashes *= _MULTIPLIER
    sizes = lengths(padded)
    within_one_part = np.ones(windows, bool)
    for position in range(1, SHINGLE):
        within_one_part[np.cumsum(sizes[:-1]) - position] = False
    return hashes[within_one_part], np.append(0, np.cumsum(sizes - SHINGLE + 1))


def similarities(first: Sequence[str], second: Sequence[str]) -> np.ndarray:
    """The similarity of each comparable text in `first` to the one beside it in `second`.

    It is that of their least similar parts, and 0 if they differ in their number of parts.
    """
    found = np.zeros(len(first))
    for run in slices(lengths(first) + lengths(second) + SHINGLE, _CHARACTERS_AT_ONCE):
        found[run] = _least_similar_parts(first[run], second[run])
    return found


def _least_similar_parts(first: Sequence[str], second: Sequence[str]) -> np.ndarray:
    numbers: dict[str, int] = {}
    left, right = (
        np.array([numbers.setdefault(text, len(numbers)) for text in side])
        for side in (first, second)
    )
    parts = Parts(list(numbers))
    alike = parts.counts[left] == parts.counts[right]
    counts = parts.counts[left[alike]]
    left_parts = parts.ids[ranges(parts.starts[left[alike]], counts)]
    right_parts = parts.ids[ranges(parts.starts[right[alike]], counts)]
    by_part = np.ones(len(left_parts))
    differ = left_parts != right_parts
    if differ.any():
        by_part[differ] = _jaccard(parts.distinct, left_parts[differ], right_parts[differ])
    found = np.zeros(len(first))
    found[alike] = np.minimum.reduceat(by_part, np.cumsum(counts) - counts)
    return found


def _jaccard(parts: Sequence[str], left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each part is a row of a sparse matrix, with a column for every possible shingle."""
    from scipy.sparse import csr_array  # Slow to import, and `plan` does not need it.

    used, rows = np.unique(np.append(left, right), return_inverse=True)
    hashes, offsets = shingles([parts[number] for number in used.tolist()])
    columns = (hashes >> np.uint64(2)).view(np.int64)
    sets = csr_array((np.ones(len(columns), bool), columns, offsets), shape=(len(used), 1 << 62))
    sets.sum_duplicates()
    first, second = sets[rows[: len(left)]], sets[rows[len(left) :]]
    shared = np.diff(first.multiply(second).indptr)
    return np.asarray(shared / (np.diff(first.indptr) + np.diff(second.indptr) - shared))
