"""How doubtful each label is, given out-of-fold probabilities.

An example is a row, or in tagging a word. `gold` and `probabilities` have a row for each example
and a column for each class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.api.audit.folds import Fold

MIN_INPUTS = 4
"""A label is judged only by a model that trained on this many distinct inputs of its class."""
SUSPECT_SCORE = 0.5
_RATIO_WEIGHT, _LARGEST_LOG_RATIO = 0.25, 10


class Doubts(NamedTuple):
    """Arrays with a value for each example."""

    scores: np.ndarray
    """From 0 to 1. Above 0.5, the suggestion is more likely than the label."""
    suggestions: np.ndarray
    """The class to put in the label's place. In a multi-label task, the one to add or remove."""


def too_rare_to_judge(gold: np.ndarray, inputs: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Like `gold`, but only with the labels whose class their fold's model could not learn."""
    examples, classes = np.nonzero(gold)
    count = gold.shape[1]
    pairs = np.unique(inputs, return_inverse=True)[1][examples] * count + classes
    rare = np.zeros_like(gold)
    for fold in folds:
        support = np.bincount(np.unique(pairs[fold.trained[examples]]) % count, minlength=count)
        found = fold.judged[examples] & (support[classes] < MIN_INPUTS)
        rare[examples[found], classes[found]] = True
    return rare


def single_label_doubts(probabilities: np.ndarray, gold: np.ndarray, rare: np.ndarray) -> Doubts:
    """The score is mainly the margin of the best other class over the label, from 0 to 1."""
    examples, labels = np.arange(len(gold)), gold.argmax(1)
    own = probabilities[examples, labels]
    # The label is masked in place, because a copy could take a gigabyte.
    probabilities[examples, labels] = -1
    suggestions = probabilities.argmax(1)
    probabilities[examples, labels] = own
    other = probabilities[examples, suggestions]
    # A class that is far more frequent, such as the tag O, must not win by its frequency alone.
    sizes = np.count_nonzero(gold, axis=0)
    typical = _typical_probabilities(probabilities, gold)
    raised = own * np.maximum(1 / typical[labels], sizes[suggestions] / sizes[labels])
    margins = (other - raised) / (1 - own + raised)
    # The margin is alike for every row whose suggestion is nearly certain. Among those, the ratio
    # tells a label that is out of the question from one that is the runner-up.
    log_ratios = np.log(other.clip(min=1e-30)) - np.log(raised.clip(min=1e-30))
    ratios = (log_ratios / _LARGEST_LOG_RATIO).clip(-1, 1)
    doubt = (1 - _RATIO_WEIGHT) * margins + _RATIO_WEIGHT * ratios
    return Doubts(np.where(rare.any(1), 0, (1 + doubt) / 2), suggestions)


def multi_label_doubts(probabilities: np.ndarray, gold: np.ndarray, rare: np.ndarray) -> Doubts:
    """The score is that of the row's most doubtful class, whether it has that class or lacks it."""
    scores, suggestions = np.zeros(len(gold), np.float32), np.zeros(len(gold), np.int64)
    for number, typical in enumerate(_typical_probabilities(probabilities, gold)):
        present = probabilities[:, number]
        extra = (1 - present) / (1 - present + present / typical)
        doubt = np.where(gold[:, number], extra, present) * ~rare[:, number]
        suggestions[doubt > scores] = number
        scores = np.maximum(scores, doubt)
    return Doubts(scores, suggestions)


def _typical_probabilities(probabilities: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """The median probability that each class gets on its own examples.

    A label's probability is divided by it. A small or hard class gets low probabilities on all of
    its examples, which would otherwise fill the top of the list.
    """
    own = (probabilities[gold[:, number], number] for number in range(gold.shape[1]))
    return np.array([np.median(each) if len(each) else 1 for each in own]).clip(min=1e-9)
