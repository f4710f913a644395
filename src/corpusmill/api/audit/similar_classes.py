"""Finding pairs of classes that seem to be one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MIN_EXAMPLES = 10
_MIN_OVERLAP = 0.7
# A class that the model cannot find at all would overlap with every other.
_MIN_LIFT = 2


class SimilarClasses(NamedTuple):
    first: str
    second: str
    overlap: float
    """1 if each class is as probable on the other's examples as on its own; 0 if it never is."""


def similar_classes(
    probabilities: np.ndarray, gold: np.ndarray, names: Sequence[str]
) -> list[SimilarClasses]:
    """The most similar first. The arrays have a column for each name. Equal names are pooled."""
    classes = list(dict.fromkeys(names))
    if len(classes) < len(names):
        pooling = np.equal.outer(names, classes)
        probabilities, gold = probabilities @ pooling, gold @ pooling
    large = np.flatnonzero(np.count_nonzero(gold, axis=0) >= _MIN_EXAMPLES)
    # For each class, the mean probability of every class on its examples.
    means = np.zeros((len(large), len(large)), np.float32)
    for position, number in enumerate(large):
        means[position] = probabilities[gold[:, number]].mean(0)[large]
    relative = means / np.diag(means).clip(min=1e-9)
    overlaps = np.triu(np.sqrt(relative * relative.T), k=1)
    found = []
    for a, b in np.argwhere(overlaps >= _MIN_OVERLAP):
        first, second = large[a], large[b]
        of_pair = probabilities[:, first] + probabilities[:, second]
        inside = gold[:, first] | gold[:, second]
        if not inside.all() and of_pair[inside].mean() >= _MIN_LIFT * of_pair[~inside].mean():
            overlap = min(float(overlaps[a, b]), 1.0)
            found.append(SimilarClasses(classes[first], classes[second], overlap))
    return sorted(found, key=lambda pair: -pair.overlap)
