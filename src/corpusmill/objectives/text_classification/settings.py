"""The recipe's keys whose meaning depends on the kind of label."""

from collections.abc import Mapping, Sequence
from typing import Any

from corpusmill.config.sections import Labels
from corpusmill.objectives.common.labels import LabelScheme, SeenLabel
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.text_classification import class_weights, confidence_metrics
from corpusmill.objectives.text_classification.label_kinds import METRICS, PROBLEM_TYPES
from corpusmill.utils.errors import InputError


def check_settings(recipe: RecipeSections, scheme: LabelScheme, classes: list[str]) -> None:
    """Refuse the recipe's keys that do not suit these labels."""
    metric, allowed = (
        recipe.evaluate.metric,
        [*METRICS[scheme.kind], *recipe.evaluate.custom_metrics],
    )
    if metric not in (None, *allowed):
        problem = f"does not apply to `labels.kind: {scheme.kind}`"
        if metric in confidence_metrics.METRICS:
            problem = "cannot decide the gate, since a useless model can do well by it"
        raise InputError(f"evaluate.metric: {metric} {problem}. Choose from: {', '.join(allowed)}.")
    if recipe.model and recipe.model.teacher and scheme.kind != "single":
        raise InputError("model.teacher: Distillation needs one label a row. Remove this key.")
    weights = recipe.train.class_weights if recipe.train else None
    for key, value in (
        ("train.class_weights", weights),
        ("evaluate.abstain", recipe.evaluate.abstain),
    ):
        if value is not None and scheme.kind == "regression":
            raise InputError(
                f"{key}: The labels are read as numbers to predict, so there are no classes. "
                "Remove this key, or set `labels.kind: single`."
            )
    if isinstance(weights, dict):
        class_weights.named_weights(weights, scheme, classes)


def label_settings(
    recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
) -> Labels:
    """Lists mean several classes also if only a test row shows it, or a base that is kept as is."""
    lengths = {len(label.value) for label in seen if isinstance(label.value, list)}
    keeps_multi = not recipe.train and base_config.get("problem_type") == PROBLEM_TYPES["multi"]
    if lengths and (lengths != {1} or keeps_multi) and not recipe.labels.kind:
        return recipe.labels.model_copy(update={"kind": "multi"})
    return recipe.labels
