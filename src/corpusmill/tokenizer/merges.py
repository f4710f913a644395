"""Going on with a BPE tokenizer's training, from the tokens that it already gives."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

Pair = tuple[str, str]


def learn_merges(
    words: Sequence[tuple[list[str], int]], foreign: set[str], min_weight: int
) -> Iterator[Pair]:
    """The heaviest pair of neighbours, again and again, among the weighted `words`.

    Each pair holds a `foreign` token or grew from one, so other text is never split anew.
    """
    spellings = [tokens for tokens, _ in words]
    foreign = set(foreign)
    weights: Counter[Pair] = Counter()
    holders: defaultdict[Pair, set[int]] = defaultdict(set)

    def count(index: int, sign: int) -> list[Pair]:
        pairs = [pair for pair in pairwise(spellings[index]) if not foreign.isdisjoint(pair)]
        for pair in pairs:
            weights[pair] += sign * words[index][1]
            holders[pair].add(index)
        return pairs

    for index in range(len(words)):
        count(index, +1)
    queue = [(-weight, pair) for pair, weight in weights.items()]
    heapq.heapify(queue)
    while queue and -queue[0][0] >= min_weight:
        negated, best = heapq.heappop(queue)
        if -negated != weights[best]:
            continue
        yield best
        changed = set()
        affected = list(holders[best])
        for index in affected:
            changed.update(count(index, -1))
        foreign.add("".join(best))
        for index in affected:
            spellings[index] = _merged(spellings[index], best)
            changed.update(count(index, +1))
        for pair in changed:
            heapq.heappush(queue, (-weights[pair], pair))


def _merged(tokens: list[str], pair: Pair) -> list[str]:
    result: list[str] = []
    for token in tokens:
        if result and (result[-1], token) == pair:
            result[-1] += token
        else:
            result.append(token)
    return result
