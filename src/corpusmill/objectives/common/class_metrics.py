"""The metrics of classifiers. Classes go by name, so that any two label sets can be compared."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from corpusmill.objectives.common.scoring import Case, Scorer, mean

_DOMINANT_FRACTION = 0.6


def is_imbalanced(cases: Sequence[Case]) -> bool:
    """Whether one class has more than 60% of the rows."""
    counts = Counter(case.reference for case in cases)
    return max(counts.values(), default=0) > _DOMINANT_FRACTION * len(cases)


def most_frequent_label(cases: Sequence[Case]) -> str | list[str]:
    """Of multi-label rows, the most frequent class and any other that most rows have."""
    references = [case.reference for case in cases]
    if not isinstance(references[0], list):
        return str(Counter(references).most_common(1)[0][0])
    ranked = Counter(name for names in references for name in names).most_common()
    return [name for rank, (name, rows) in enumerate(ranked) if not rank or 2 * rows > len(cases)]


def class_scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    """Equal to scikit-learn's metrics, whose input checks would take minutes in a bootstrap."""
    _, predicted, gold = _indicators(cases)
    right = predicted.multiply(gold)
    if metric == "accuracy":
        return mean(np.ravel((predicted != gold).sum(1)) == 0)
    hits, totals = right.T.tocsr(), (predicted + gold).T.tocsr()

    def f1(at: np.ndarray) -> float:
        repeats = np.bincount(at, minlength=len(cases))
        # For each class, F1 = 2 * true positives / (predicted + gold).
        numerator, denominator = 2 * (hits @ repeats), totals @ repeats
        present = denominator > 0
        if metric == "micro_f1" or not present.any():
            return float(numerator.sum() / max(1, denominator.sum()))
        return float((numerator[present] / denominator[present]).mean())

    return f1


def class_scores(cases: Sequence[Case]) -> list[dict[str, Any]]:
    names, predicted, gold = _indicators(cases)
    matrices = predicted.multiply(gold), predicted, gold
    return list(map(class_row, names, *(np.ravel(each.sum(0)).tolist() for each in matrices)))


def class_row(name: str, hits: int, predicted: int, gold: int) -> dict[str, Any]:
    """A class's scores, from its counts of true positives, predictions and gold labels."""
    return {
        "class": name,
        "precision": hits / (predicted or 1),
        "recall": hits / (gold or 1),
        "f1": 2 * hits / (predicted + gold or 1),
        "support": gold,
        "predicted": predicted,
    }


def _indicators(cases: Sequence[Case]) -> tuple[list[str], Any, Any]:
    from sklearn.preprocessing import MultiLabelBinarizer

    predicted = [p if isinstance(p, list) else [p] for p, _, _ in cases]
    gold = [g if isinstance(g, list) else [g] for _, g, _ in cases]
    encoder = MultiLabelBinarizer(sparse_output=True).fit([*predicted, *gold])
    return encoder.classes_.tolist(), encoder.transform(predicted), encoder.transform(gold)


def regression_scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    from scipy.stats import rankdata

    predicted, gold = np.array([(case.prediction, case.reference) for case in cases], float).T
    if metric == "rmse":
        return lambda at: float(np.sqrt(np.square(predicted - gold)[at].mean()))
    scale = rankdata if metric == "spearman" else np.asarray
    # Constant values have no correlation with anything.
    return lambda at: (
        float(np.corrcoef(scale(gold[at]), scale(predicted[at]))[0, 1])
        if np.ptp(gold[at]) and np.ptp(predicted[at])
        else 0.0
    )
