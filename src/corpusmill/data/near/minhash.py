"""MinHash sketches, which tell cheaply which pairs of texts are worth verifying."""

import math
import struct
from collections.abc import Sequence
from itertools import starmap
from typing import NamedTuple

import numpy as np
from rensa import RMinHash

from corpusmill.data.near.jaccard import shingles
from corpusmill.data.near.texts import Parts, lengths, ranges, slices

_SLOTS = 128
_SEED = 1
_RECALL = 0.995
"""The least chance that two texts whose similarity is just the threshold share a band."""
_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)
_SIGNATURE = struct.Struct(f"{_SLOTS}I")
# Small batches stay in the processor's cache, and reuse the memory of rensa's Python lists.
_CHARACTERS_AT_ONCE = 1 << 16


class Sketches(NamedTuple):
    bands: np.ndarray
    """A 32-bit key for each band and text. Similar texts probably share a band's key."""
    bits: np.ndarray
    """Four 64-bit words for each text: two bits of each slot of its signature."""


def banding(threshold: float) -> tuple[int, int]:
    """The number of bands, and the slots in each: as many as still find the pairs."""
    for width in range(16, 0, -1):
        for bands in range(1, _SLOTS // width + 1):
            if 1 - (1 - threshold**width) ** bands >= _RECALL:
                return bands, width
    raise ValueError(f"MinHash cannot find pairs with a similarity as low as {threshold}.")


def sketch(texts: Sequence[str], threshold: float) -> Sketches:
    """Sketch comparable texts. Each one's sketch depends on that text alone."""
    bands, width = banding(threshold)
    found = Sketches(np.empty((bands, len(texts)), np.uint32), np.empty((len(texts), 4), np.uint64))
    for run in slices(lengths(texts) + _SLOTS, _CHARACTERS_AT_ONCE):
        parts = Parts(texts[run])
        signatures = _signatures(parts.distinct)
        for count in np.unique(parts.counts).tolist():
            rows = np.flatnonzero(parts.counts == count)
            ids = parts.ids[ranges(parts.starts[rows], parts.counts[rows])].reshape(-1, count)
            # The parts take turns to fill the slots, so that a long shared one cannot decide alone.
            slots = signatures[ids].transpose(0, 2, 1).reshape(len(rows), -1)
            # Wider bands make up for the slots that a shared part wastes.
            own_width = width if count == 1 else width + width // 3
            found.bands[:, run.start + rows] = _band_keys(slots, bands, own_width).T
            found.bits[run.start + rows] = _low_bits(slots)
    return found


def _signatures(parts: Sequence[str]) -> np.ndarray:
    hashes, offsets = shingles(parts)
    hashes ^= hashes >> np.uint64(32)
    matrix = RMinHash.digest_matrix_from_flat_token_hashes(
        hashes, offsets.astype(np.uint64), _SLOTS, _SEED
    )
    # rensa returns only Python lists, which `struct` reads twice as fast as NumPy does.
    packed = b"".join(starmap(_SIGNATURE.pack, matrix.to_rows()))
    return np.frombuffer(packed, np.uint32).reshape(len(parts), _SLOTS)


def _band_keys(slots: np.ndarray, bands: int, width: int) -> np.ndarray:
    by_band = slots[:, : bands * width].reshape(len(slots), bands, width)
    keys = np.zeros((len(slots), bands), np.uint64)
    for position in range(width):
        keys += by_band[:, :, position]
        keys *= _MULTIPLIER
    return keys >> np.uint64(32)


def _low_bits(slots: np.ndarray) -> np.ndarray:
    """Two words for the even slots and two for the odd ones: a pair's first and second part."""
    low = slots[:, :_SLOTS].astype(np.uint8)
    planes = [low[:, half::2] & bit for half in (0, 1) for bit in (1, 2)]
    return np.packbits(np.hstack(planes), axis=1).view(np.uint64)


def may_be_near(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
    """Whether each pair of `Sketches.bits` differs in few enough slots to be worth verifying.

    Of the pairs whose similarity is just the threshold, this loses under 1 in 200.
    """
    differences = first ^ second
    even = np.bitwise_count(differences[:, 0] | differences[:, 1])
    odd = np.bitwise_count(differences[:, 2] | differences[:, 3])
    return np.asarray(
        (even + odd <= _most_differences(_SLOTS, threshold, deviations=2.6))
        & (np.maximum(even, odd) <= _most_differences(_SLOTS // 2, threshold, deviations=3.3))
    )


def _most_differences(slots: int, threshold: float, deviations: float) -> int:
    """The mean count for pairs at the threshold, plus that many standard deviations."""
    # Two bits of unequal slots agree by chance one time in four.
    chance = 0.75 * (1 - threshold)
    return math.ceil(slots * chance + deviations * math.sqrt(slots * chance * (1 - chance)))
