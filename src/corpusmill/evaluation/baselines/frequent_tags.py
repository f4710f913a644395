"""The baseline for tagging: each word gets the tag that it had most often in training."""

from collections import Counter, defaultdict

import pyarrow as pa

from corpusmill.objectives.common.tag_schemes import OUTSIDE


def predict(train: pa.Table, references: list[list[str]], test: pa.Table) -> list[list[str]]:
    """A new word is looked up in lower case, and else gets O or the most frequent tag."""
    exact: defaultdict[str, Counter[str]] = defaultdict(Counter)
    lowered: defaultdict[str, Counter[str]] = defaultdict(Counter)
    overall: Counter[str] = Counter()
    for words, tags in zip(train["tokens"].to_pylist(), references, strict=True):
        overall.update(tags)
        for word, tag in zip(words, tags, strict=True):
            exact[word][tag] += 1
            lowered[word.lower()][tag] += 1
    unknown = OUTSIDE if OUTSIDE in overall or not overall else overall.most_common(1)[0][0]

    def tag_of(word: str) -> str:
        counts = exact.get(word) or lowered.get(word.lower())
        return counts.most_common(1)[0][0] if counts else unknown

    return [[tag_of(word) for word in words] for words in test["tokens"].to_pylist()]
