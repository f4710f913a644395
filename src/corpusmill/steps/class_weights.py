"""Turning `train.class_weights` into a number for each class, before training starts."""

from collections import Counter, defaultdict
from typing import Any

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import count_rows, read_shard
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.text_classification.class_weights import (
    CLASS_WEIGHTS,
    balanced_weights,
    named_weights,
)
from corpusmill.recipe import Recipe
from corpusmill.store import Artifact


def with_class_weights(
    task_config: dict[str, Any], recipe: Recipe, data: Artifact
) -> dict[str, Any]:
    """The task config for training. The key of the weights has the setting and the rows already."""
    setting = recipe.train.class_weights if recipe.train else None
    if not setting:
        return task_config
    objective = TextClassification(task_config)
    if isinstance(setting, dict):
        weights = named_weights(setting, objective.label_scheme, objective.classes())
    else:
        rows = _rows_by_class(objective, recipe, PreparedData(data))
        weights = balanced_weights(rows, objective.classes())
    return {**task_config, CLASS_WEIGHTS: weights}


def _rows_by_class(
    objective: TextClassification, recipe: Recipe, data: PreparedData
) -> dict[str, float]:
    """How often training meets each class. Where corpora have weights, those decide their parts."""
    is_weighted = any(corpus.weight for corpus in recipe.data.values())
    totals: dict[str, float] = defaultdict(float)
    for name, corpus in recipe.data.items():
        paths = [shard.path for shard in data.shards("train", name)]
        counts: Counter[str] = Counter()
        for path in paths:
            for _, label in objective.cases(read_shard(path, ["label"])):
                counts.update(label if isinstance(label, list) else [label])
        size = sum(map(count_rows, paths))
        for label, count in counts.items():
            totals[label] += count * (corpus.weight or 1) / size if is_weighted else count
    return totals
