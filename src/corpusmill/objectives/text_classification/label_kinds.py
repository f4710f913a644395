"""What differs between single-label classification, multi-label classification and regression."""

import math
from itertools import product
from typing import Literal

from corpusmill.models.types import Tensor
from corpusmill.objectives.common.base import Answer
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
_RANKED_CLASSES = 5


def summed_loss(kind: Kind, logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    from torch.nn import functional

    if kind == "regression":
        return functional.mse_loss(logits[:, 0], labels, reduction="sum")
    if kind == "multi":
        smoothed = labels * (1 - smoothing) + smoothing / 2
        return functional.binary_cross_entropy_with_logits(logits, smoothed, reduction="sum")
    return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=smoothing)


def answer(kind: Kind, logits: Tensor, classes: list[str]) -> Answer:
    if kind == "regression":
        return {"prediction": float(logits[0])}
    if kind == "single":
        scores, ids = logits.softmax(-1).topk(min(_RANKED_CLASSES, len(classes)))
        best = [[classes[n], score] for n, score in zip(ids.tolist(), scores.tolist(), strict=True)]
        return {"prediction": best[0][0], "score": best[0][1], "ranking": best}
    ranked = sorted(zip(logits.sigmoid().tolist(), classes, strict=True), reverse=True)
    chosen = {name: score for score, name in ranked if score > 0.5}
    return {"prediction": list(chosen), "scores": list(chosen.values())}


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
