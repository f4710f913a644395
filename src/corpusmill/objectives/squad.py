"""Exact match and F1 of one answer, as SQuAD's own evaluation script defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from corpusmill.objectives.base import Case, Scorer
from corpusmill.objectives.ratios import ratio

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")


def scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    score = f1 if metric == "f1" else exact_match
    return ratio([score(case.prediction, case.reference) for case in cases], [1] * len(cases))


def exact_match(prediction: str, references: Sequence[str]) -> float:
    return float(_words(prediction) in _acceptable(references))


def f1(prediction: str, references: Sequence[str]) -> float:
    said = Counter(_words(prediction))
    return max(
        2 * (said & true).total() / (said + true).total() if said or true else 1.0
        for true in map(Counter, _acceptable(references))
    )


def _acceptable(references: Sequence[str]) -> list[list[str]]:
    """Where there is no answer, only the empty one is right."""
    return [words for words in map(_words, references) if words] or [[]]


def _words(text: str) -> list[str]:
    return _ARTICLES.sub(" ", text.lower().translate(_PUNCTUATION)).split()
