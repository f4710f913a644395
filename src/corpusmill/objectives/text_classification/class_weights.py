"""`train.class_weights`: how much a row of each class counts in the loss."""

from collections.abc import Mapping, Sequence

from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.utils.errors import InputError, suggest

CLASS_WEIGHTS = "class_weights"
"""The key of the weights, by class id, in the task config of a training."""


def named_weights(
    weights: Mapping[str, float], scheme: LabelScheme, classes: Sequence[str]
) -> list[float]:
    """A weight for each of `classes`. One that the recipe does not name weighs 1."""
    first_name: dict[str, str] = {}
    for name, weight in weights.items():
        renamed = scheme.rename(name)
        if renamed is None:
            raise InputError(
                f"train.class_weights: `labels.map` drops '{name}'. Remove its weight."
            )
        if renamed not in classes:
            raise InputError(
                f"train.class_weights: There is no class '{name}'. {suggest(name, classes)}"
            )
        other = first_name.setdefault(renamed, name)
        if weights[other] != weight:
            raise InputError(
                f"train.class_weights: '{other}' and '{name}' are one class, '{renamed}', but "
                "have different weights. Give it one."
            )
    return [weights[first_name[name]] if name in first_name else 1.0 for name in classes]


def balanced_weights(rows: Mapping[str, float], classes: Sequence[str]) -> list[float]:
    """Each class with rows gets the same total weight, and the mean weight of a label stays 1."""
    counts = [rows.get(name, 0) for name in classes]
    mean = sum(counts) / max(1, sum(count > 0 for count in counts))
    return [mean / count if count else 1.0 for count in counts]
