"""Finds stretches of a parallel corpus where one side is shifted against the other.

Long sentences have long translations. So the files have drifted where source lengths correlate
with the target lengths a few rows away, and not with those of their own rows.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from corpusmill.executors.parallel import map_shards

_LARGEST_OFFSET = 16
_OFFSETS = np.arange(-_LARGEST_OFFSET, _LARGEST_OFFSET + 1)
_NEIGHBOURS = 8
_BLOCK = 16
_WINDOW = 6 * _BLOCK
# For unrelated lengths, a window's correlation has a standard deviation of about 0.1.
_MIN_CORRELATION = 0.55
# The best offset must beat the next by this much, since several offsets fit templated text.
_MIN_MARGIN = 0.25
_CARRIED_ROWS = 2 * _WINDOW


class Drift(NamedTuple):
    first_line: int
    last_line: int
    offset: int
    """Source line n belongs with target line n + offset."""


def find_drift(shards: Iterable[np.ndarray]) -> list[Drift]:
    """Each shard of one file has three rows: line numbers, source lengths and target lengths."""
    found = map_shards(lambda rows: list(_drifts(*rows)), _overlapping(shards))
    joined: list[Drift] = []
    for drift in sorted(chain.from_iterable(found)):
        last = joined[-1] if joined else None
        if last and last.offset == drift.offset and drift.first_line <= last.last_line + _WINDOW:
            joined[-1] = last._replace(last_line=max(last.last_line, drift.last_line))
        else:
            joined.append(drift)
    return joined


def _overlapping(shards: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each shard behind the last rows of the one before, so that no window is missed."""
    rows = np.empty((3, 0), dtype=np.int64)
    for shard in shards:
        rows = np.concatenate([rows[:, -_CARRIED_ROWS:], shard], axis=1)
        yield rows


def _drifts(lines: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> Iterator[Drift]:
    if len(lines) < _WINDOW:
        return
    size = len(lines) + -len(lines) % _BLOCK
    source = np.pad(local_ranks(sources), (0, size - len(lines)))
    padding = _LARGEST_OFFSET, _LARGEST_OFFSET + size - len(lines)
    shifted = sliding_window_view(np.pad(local_ranks(targets), padding), size)
    # The correlation of each offset and window, summed from blocks: (offsets, windows).
    blocks = np.einsum(
        "br,obr->ob", source.reshape(-1, _BLOCK), shifted.reshape(len(_OFFSETS), -1, _BLOCK)
    )
    sums = np.pad(blocks.cumsum(axis=1), ((0, 0), (1, 0)))
    correlations = (sums[:, _WINDOW // _BLOCK :] - sums[:, : -_WINDOW // _BLOCK]) / _WINDOW
    best = correlations.argmax(axis=0)
    suspects = (_OFFSETS[best] != 0) & (correlations.max(axis=0) > _MIN_CORRELATION)
    covered = 0
    for window in np.flatnonzero(suspects).tolist():
        middle = window * _BLOCK + _WINDOW // 2
        second, first = np.sort(correlations[:, window])[-2:]
        if middle < covered or first - second < _MIN_MARGIN:
            continue
        # The penalty per row also ends a stretch where one with yet another offset begins.
        gains = source * (shifted[best[window]] - shifted[_LARGEST_OFFSET]) - first / 4
        start = middle - 1 - int(gains[:middle][::-1].cumsum().argmax())
        covered = middle + 1 + int(gains[middle : len(lines)].cumsum().argmax())
        offset = int(_OFFSETS[best[window]])
        # Skipped lines, as in a double-spaced file, make an offset in lines larger than in rows.
        near = lines[window * _BLOCK :][:_WINDOW]
        in_lines = np.sign(offset) * np.median(near[abs(offset) :] - near[: -abs(offset)])
        yield Drift(int(lines[start]), int(lines[covered - 1]), int(in_lines))


def local_ranks(lengths: np.ndarray) -> np.ndarray:
    """How each length ranks among its neighbours, with mean 0 and, without ties, variance 1.

    Unlike the lengths themselves, ranks are not affected by outliers or by files sorted by length.
    """
    ranks = np.zeros(len(lengths), dtype=np.int32)
    lengths = lengths.astype(np.int32)
    for distance in range(1, _NEIGHBOURS + 1):
        longer = np.sign(lengths[distance:] - lengths[:-distance])
        ranks[distance:] += longer
        ranks[:-distance] -= longer
    deviation = (4 * _NEIGHBOURS * (_NEIGHBOURS + 1) / 3) ** 0.5
    return np.asarray(ranks / deviation, dtype=np.float32)
