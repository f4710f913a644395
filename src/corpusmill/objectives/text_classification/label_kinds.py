"""What differs between single-label classification, multi-label classification and regression."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Literal

from corpusmill.models.types import Tensor
from corpusmill.objectives.common.explaining import PREDICTION, REFERENCE, Field, Mark
from corpusmill.objectives.common.label_values import Kind
from corpusmill.objectives.common.scoring import Case

METRICS = {
    "single": ("accuracy", "f1", "micro_f1"),
    "multi": ("micro_f1", "f1", "accuracy"),
    "regression": ("pearson", "spearman", "rmse"),
}
PROBLEM_TYPES = {
    "single": "single_label_classification",
    "multi": "multi_label_classification",
    "regression": "regression",
}
ORDER_OF_ERRORS = {
    "single": "The most confident mistakes come first. They often reveal wrong labels.",
    "multi": "The rows with the most missed and wrong labels come first.",
    "regression": "The largest errors come first.",
}


def summed_loss(
    kind: Kind,
    logits: Tensor,
    labels: Tensor,
    smoothing: float = 0.0,
    class_weights: Sequence[float] | None = None,
) -> Tensor:
    """A class's weight multiplies the loss of the rows that have the class."""
    from torch.nn import functional

    if kind == "regression":
        return functional.mse_loss(logits[:, 0], labels, reduction="sum")
    weights = logits.new_tensor(class_weights) if class_weights else None
    if kind == "multi":
        smoothed = labels * (1 - smoothing) + smoothing / 2
        by_label = None if weights is None else weights.where(labels > 0, 1)
        return functional.binary_cross_entropy_with_logits(
            logits, smoothed, by_label, reduction="sum"
        )
    if weights is None:
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)
    # torch's own `weight` would also weigh the smoothing, and pull every row to the rare classes.
    by_row = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
    return (by_row * weights[labels]).sum()


def is_right(kind: Kind, case: Case) -> bool:
    if kind == "regression":
        # A model computes in float32, which holds few decimals exactly.
        return math.isclose(case.prediction, case.reference, rel_tol=1e-6)
    if kind == "multi":
        return set(case.prediction) == set(case.reference)
    return bool(case.prediction == case.reference)


def error_score(kind: Kind, case: Case) -> float:
    if kind == "regression":
        return float(abs(case.prediction - case.reference))
    if kind == "multi":
        return len(set(case.prediction) ^ set(case.reference))
    return float(case.measures.get("score", 1))


def explain(kind: Kind, case: Case) -> list[Field]:
    predicted, gold, measures = case
    if kind == "multi":
        return [
            _label_list(PREDICTION, predicted, gold, "wrong"),
            _label_list(REFERENCE, gold, predicted, "missed"),
        ]
    fields = [Field(PREDICTION, predicted), Field(REFERENCE, gold)]
    if kind == "regression":
        return [*fields, Field("error", predicted - gold)]
    return [*fields, Field("score", measures["score"])] if "score" in measures else fields


def _label_list(
    name: str, labels: list[str], others: list[str], kind: Literal["missed", "wrong"]
) -> Field:
    """The labels as one text, with a mark on each that `others` lacks."""
    marks, start = [], 0
    for label in labels:
        if label not in others:
            marks.append(Mark(start, start + len(label), kind, kind))
        start += len(label) + len(", ")
    return Field(name, ", ".join(labels), marks)


def swapped_labels(case: Case) -> list[tuple[str, str]]:
    """Each missed label of a multi-label row, paired with each label that it got wrongly."""
    predicted, gold = set(case.prediction), set(case.reference)
    return list(product(sorted(gold - predicted), sorted(predicted - gold)))
