"""Finding near twins with an index of texts that fit in memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.data.near.jaccard import similarities
from corpusmill.data.near.minhash import Sketches, may_be_near, sketch
from corpusmill.data.near.texts import ranges, slices

# A text is compared with only this many of those that share a band's key with it. Otherwise the
# time for texts made from one template would grow with the square of their number.
_PER_BUCKET = 16
_TEXTS_AT_ONCE = 1 << 13
_PAIRS_AT_ONCE = 1 << 18


class Pairs(NamedTuple):
    """Verified pairs, as three arrays of equal length, sorted by `first` and then `second`."""

    first: np.ndarray
    second: np.ndarray
    similarity: np.ndarray


class _Buckets:
    """The positions of the texts, grouped by their key in one band."""

    _BITS = 20

    def __init__(self, keys: np.ndarray) -> None:
        self.members = np.argsort(keys, kind="stable")
        self._keys, self.starts, self.sizes = np.unique(
            keys[self.members], return_index=True, return_counts=True
        )
        # A table of the keys' top bits rules out most others before the slower binary search.
        self._occurs = np.zeros(1 << self._BITS, bool)
        self._occurs[self._keys >> (32 - self._BITS)] = True

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The positions of those `keys` that have a bucket, and the number of each one's."""
        possible = np.flatnonzero(self._occurs[keys >> (32 - self._BITS)])
        buckets = np.searchsorted(self._keys, keys[possible]).clip(max=len(self._keys) - 1)
        found = self._keys[buckets] == keys[possible]
        return possible[found], buckets[found]


class NearIndex:
    """An index of comparable texts, which takes about 1 kB for each beside the text.

    Its methods may be called from several threads.
    """

    def __init__(self, texts: Sequence[str], threshold: float) -> None:
        self._texts, self._threshold = texts, threshold
        bands, self._bits = sketch(texts, threshold)
        self._bands = list(map(_Buckets, bands))

    def match(self, texts: Sequence[str]) -> Pairs:
        """The near pairs of one of `texts` (`first`) and an indexed text (`second`).

        A text with hundreds of twins in the index is paired with only some of them.
        """
        found = []
        for start, batch in _batches([texts]):
            rows, indexed = self._candidates(sketch(batch, self._threshold))
            pairs = self._verify(batch, rows, indexed)
            found.append(pairs._replace(first=pairs.first + start))
        return _concatenate(found)

    def one_twin_each(self, texts: Sequence[str]) -> Pairs:
        """Like `match`, but with only the first indexed twin of each text, which is quicker."""
        found = []
        for start, batch in _batches([texts]):
            rows, indexed = self._candidates(sketch(batch, self._threshold))
            pairs = self._first_verified(batch, rows, indexed, owners=rows)
            found.append(pairs._replace(first=pairs.first + start))
        return _concatenate(found)

    def may_match(self, sketches: Sketches) -> np.ndarray:
        """The positions of those sketched texts for which `match` could find a pair."""
        return distinct(self._candidates(sketches)[0])

    def twins_in(self, stream: Iterable[Sequence[str]]) -> Pairs:
        """For each indexed text (`first`) that has one, its first twin in a stream of batches.

        `second` counts through the whole stream. How that is cut into batches changes nothing.
        """
        found = []
        has_twin = np.zeros(len(self._texts), bool)
        visits = [np.zeros(len(band.sizes), np.int64) for band in self._bands]
        for start, batch in _batches(stream):
            sketches = sketch(batch, self._threshold)
            rows, indexed = self._candidates(sketches, visits, skip=has_twin)
            pairs = self._first_verified(batch, rows, indexed, owners=indexed)
            has_twin[pairs.second] = True
            found.append(Pairs(pairs.second, pairs.first + start, pairs.similarity))
        return _concatenate(found)

    def _candidates(
        self,
        sketches: Sketches,
        visits: Sequence[np.ndarray] | None = None,
        skip: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pairs of a sketched and an indexed text that are worth verifying.

        `visits` counts the texts that each bucket has met. With it, the first of those are
        compared with the whole bucket, so that every indexed text gets its turn.
        """
        found = [np.empty(0, np.int64)]
        for number, band in enumerate(self._bands):
            hits, buckets = band.find(sketches.bands[number])
            counts = band.sizes[buckets].clip(max=_PER_BUCKET)
            if visits is not None:
                is_early = visits[number][buckets] + _earlier_equals(buckets) < _PER_BUCKET
                counts[is_early] = band.sizes[buckets[is_early]]
                np.add.at(visits[number], buckets, 1)
            for run in slices(counts, _PAIRS_AT_ONCE):
                rows = np.repeat(hits[run], counts[run])
                indexed = band.members[ranges(band.starts[buckets[run]], counts[run])]
                if skip is not None:
                    rows, indexed = rows[~skip[indexed]], indexed[~skip[indexed]]
                bits = sketches.bits.take(rows, axis=0), self._bits.take(indexed, axis=0)
                likely = may_be_near(*bits, self._threshold)
                found.append(rows[likely] << 32 | indexed[likely])
        pairs = distinct(np.concatenate(found))
        return pairs >> 32, pairs & 0xFFFFFFFF

    def _first_verified(
        self, texts: Sequence[str], rows: np.ndarray, indexed: np.ndarray, owners: np.ndarray
    ) -> Pairs:
        """The first near pair of each of `owners`, which is `rows` or `indexed`."""
        found = []
        turns, waiting = _earlier_equals(owners), np.ones(len(owners), bool)
        limit = 1
        while waiting.any():
            now = np.flatnonzero(waiting & (turns < limit))
            scores = self._similarities(texts, rows[now], indexed[now])
            near = np.flatnonzero(scores >= self._threshold)
            settled, firsts = np.unique(owners[now[near]], return_index=True)
            chosen = near[firsts]
            found.append(Pairs(rows[now[chosen]], indexed[now[chosen]], scores[chosen]))
            waiting &= (turns >= limit) & ~np.isin(owners, settled)
            limit *= 8
        return _concatenate(found)

    def _verify(self, texts: Sequence[str], rows: np.ndarray, indexed: np.ndarray) -> Pairs:
        scores = self._similarities(texts, rows, indexed)
        near = scores >= self._threshold
        return Pairs(rows[near], indexed[near], scores[near])

    def _similarities(
        self, texts: Sequence[str], rows: np.ndarray, indexed: np.ndarray
    ) -> np.ndarray:
        return similarities(
            [texts[row] for row in rows.tolist()], [self._texts[row] for row in indexed.tolist()]
        )


def pairs_within(texts: Sequence[str], threshold: float) -> Pairs:
    """The near pairs among comparable texts, with `first` before `second`.

    In a cluster of hundreds of twins, each is paired with only some early ones.
    """
    later, earlier, similarity = NearIndex(texts, threshold).match(texts)
    ordered = earlier < later
    return _concatenate([Pairs(earlier[ordered], later[ordered], similarity[ordered])])


def distinct(values: np.ndarray) -> np.ndarray:
    """The distinct values, ascending. For millions, this is much quicker than `np.unique`."""
    ordered = np.sort(values)
    is_new = np.ones(len(ordered), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_new]


def _batches(stream: Iterable[Sequence[str]]) -> Iterator[tuple[int, Sequence[str]]]:
    """Batches of a bounded size, each with the position of its first text in the stream."""
    before = 0
    for texts in stream:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            yield before + start, texts[start : start + _TEXTS_AT_ONCE]
        before += len(texts)


def _earlier_equals(values: np.ndarray) -> np.ndarray:
    """For each value, how many times it occurs before."""
    order = np.argsort(values, kind="stable")
    ordered = values[order]
    counts = np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(ordered, ordered)
    return counts


def _concatenate(found: Sequence[Pairs]) -> Pairs:
    empty = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    first, second, similarity = map(np.concatenate, zip(empty, *found, strict=True))
    order = np.lexsort((second, first))
    return Pairs(first[order], second[order], similarity[order])
