"""Learning additional merges for an existing BPE tokenizer."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

Pair = tuple[str, str]


def learn_merges(
    words: Sequence[tuple[list[str], int]], targeted: set[str], min_weight: int
) -> Iterator[Pair]:
    """Yield BPE merges, most frequent first. `words` are the tokens and weight of each word.

    Each merge involves a `targeted` token or grew from one, so other text tokenizes as before.
    """
    segmented = [tokens for tokens, _ in words]
    targeted = set(targeted)
    weights: Counter[Pair] = Counter()
    words_with: defaultdict[Pair, set[int]] = defaultdict(set)

    def count(index: int, sign: int) -> list[Pair]:
        pairs = [pair for pair in pairwise(segmented[index]) if not targeted.isdisjoint(pair)]
        for pair in pairs:
            weights[pair] += sign * words[index][1]
            words_with[pair].add(index)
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
        affected = list(words_with[best])
        for index in affected:
            changed.update(count(index, -1))
        targeted.add("".join(best))
        for index in affected:
            segmented[index] = _merged(segmented[index], best)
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
