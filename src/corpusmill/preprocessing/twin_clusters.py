"""Clusters the near twins within a test set, so that each cluster counts as one input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os.path import commonprefix
from statistics import median

import pyarrow as pa

from corpusmill.data.near import THRESHOLD, NearIndex, comparable, pairs_within
from corpusmill.objectives import Objective

# Inputs that begin or end with one long instruction or document are alike by their 5-grams,
# whatever they ask. So where several share this many characters, and each has a few words of its
# own, only those words are compared. A template with just a number or a name filled in has fewer.
_MIN_SHARING, _MIN_SHARED_CHARACTERS, _MIN_OWN_CHARACTERS = 3, 200, 20
_FIRST_BATCH = 32


def input_names(rows: pa.Table) -> list[str]:
    """The hash of each row's input, in hexadecimal, as `Result.input_hash` has it."""
    return [f"{value:016x}" for value in rows["_input"].to_pylist()]


def twin_leaders(task: type[Objective], tables: Iterable[pa.Table]) -> dict[str, str]:
    """For each input that follows another in a cluster of near twins, that leader. By hash."""
    texts: dict[str, str] = {}
    for rows in tables:
        texts.update(zip(input_names(rows), comparable(task.input_key(rows)), strict=True))
    return {name: leader for leader, *followers in _clusters(texts) for name in followers}


def _clusters(texts: Mapping[str, str]) -> Iterator[list[str]]:
    """The names in each cluster of two or more, its leader first."""
    for cluster in _around_leaders(texts):
        whole = [texts[name] for name in cluster]
        own = _without_shared_context(whole)
        if own == whole:
            yield cluster
        else:
            yield from _clusters(dict(zip(cluster, own, strict=True)))


def _around_leaders(texts: Mapping[str, str]) -> list[list[str]]:
    """In the order of their hashes, each input follows the first leader that is its twin, or leads.

    A follower attracts nobody, so a chain of small differences does not become one cluster. The
    order of the rows does not matter.
    """
    clusters: list[list[str]] = []
    waiting, size = sorted(texts), _FIRST_BATCH
    # The leaders of a small batch take their followers first. That spares a large cluster the
    # comparison of all its pairs.
    while waiting:
        found = _within_batch(waiting[:size], texts)
        rest = waiting[size:]
        leaders = NearIndex([texts[leader] for leader, *_ in found], THRESHOLD)
        pairs = leaders.one_twin_each([texts[name] for name in rest])
        for follower, leader in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True):
            found[leader].append(rest[follower])
        clusters += found
        taken = set(pairs.first.tolist())
        waiting, size = [name for at, name in enumerate(rest) if at not in taken], size * 8
    return [cluster for cluster in clusters if len(cluster) > 1]


def _within_batch(names: Sequence[str], texts: Mapping[str, str]) -> list[list[str]]:
    clusters = {at: [name] for at, name in enumerate(names)}
    pairs = pairs_within([texts[name] for name in names], THRESHOLD)
    for earlier, later in zip(pairs.first.tolist(), pairs.second.tolist(), strict=True):
        if earlier in clusters and later in clusters:
            clusters[earlier] += clusters.pop(later)
    return list(clusters.values())


def _without_shared_context(texts: Sequence[str]) -> list[str]:
    """Each line of a comparable text is one part of the input, and twins have equally many."""
    if len(texts) < _MIN_SHARING:
        return list(texts)
    by_part = zip(*(text.split("\n") for text in texts), strict=True)
    return ["\n".join(parts) for parts in zip(*map(_own_words, by_part), strict=True)]


def _own_words(texts: Sequence[str]) -> Sequence[str]:
    start = len(commonprefix(texts))  # noqa: RUF071
    end = len(commonprefix([text[start:][::-1] for text in texts]))  # noqa: RUF071
    own = [text[start : len(text) - end] for text in texts]
    is_context = start + end >= _MIN_SHARED_CHARACTERS
    return own if is_context and median(map(len, own)) >= _MIN_OWN_CHARACTERS else texts
