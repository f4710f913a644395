"""What differs between single-label classification, multi-label classification and regression."""

from corpusmill.models.types import Tensor
from corpusmill.objectives.common.base import Answer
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


def error_score(kind: Kind, case: Case) -> float:
    if kind == "regression":
        return float(abs(case.prediction - case.reference))
    if kind == "multi":
        return len(set(case.prediction) ^ set(case.reference))
    # The most confident mistakes rank first, because they often reveal wrong labels.
    confidence = float(case.measures.get("score", 1))
    return -confidence if case.prediction == case.reference else confidence
