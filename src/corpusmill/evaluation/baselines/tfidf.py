"""The baseline for classification: TF-IDF of word and character n-grams, and a linear model."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.evaluation.baselines.features import Features, Matrix
from corpusmill.objectives.common.class_metrics import is_imbalanced
from corpusmill.objectives.common.scoring import Case

_Model = Callable[[Matrix], list[Any]]

# An SVM reads all feature values once for each class. This bounds its time.
_MAX_SVM_VALUES = 400_000_000
_MIN_SVM_ROWS_PER_CLASS = 50
_ROWS_AT_ONCE = 2000


def predict(train: pa.Table, references: list[Any], test: pa.Table) -> list[Any]:
    """The references are class names, lists of them, or numbers. The predictions are the same."""
    features = Features()
    fit = _fit_regression if isinstance(references[0], float) else _fit_classifier
    model = fit(features.fit_transform(train), references)
    chunks = (test.slice(at, _ROWS_AT_ONCE) for at in range(0, len(test), _ROWS_AT_ONCE))
    return [prediction for rows in chunks for prediction in model(features.transform(rows))]


def _fit_regression(rows: Matrix, scores: list[float]) -> _Model:
    from sklearn.linear_model import Ridge

    ridge = Ridge(solver="sparse_cg", tol=1e-3).fit(rows, scores)
    # Rounded, so that the order in which threads add numbers leaves no trace in the answers.
    return lambda rows: [float(f"{score:.6g}") for score in ridge.predict(rows)]


def _fit_classifier(rows: Matrix, references: list[Any]) -> _Model:
    from sklearn.preprocessing import MultiLabelBinarizer

    is_multi = isinstance(references[0], list)
    encoder = MultiLabelBinarizer(sparse_output=True)
    gold = encoder.fit_transform(references if is_multi else [[name] for name in references])
    classes = encoder.classes_.tolist()
    if not classes:
        return lambda rows: [[] for _ in range(rows.shape[0])]
    affordable = int(rows.shape[0] * _MAX_SVM_VALUES / (rows.nnz * len(classes)))
    if affordable >= min(rows.shape[0], _MIN_SVM_ROWS_PER_CLASS * len(classes)):
        kept = np.random.default_rng(0).permutation(rows.shape[0])[:affordable]
        # Macro F1 decides where one class dominates, and it rewards finding the rare classes.
        balanced = not is_multi and is_imbalanced([Case(None, name, {}) for name in references])
        weights, biases = _fit_svms(rows[kept], gold[kept].tocsc(), balanced)
    else:
        weights, biases = _fit_centroids(rows, gold)
    may_be_empty = is_multi and np.mean([not names for names in references]) > 0.1

    def model(rows: Matrix) -> list[Any]:
        margins = (rows @ weights).toarray() + biases
        best = [classes[number] for number in margins.argmax(axis=1)]
        if not is_multi:
            return best
        chosen = [[classes[number] for number in np.flatnonzero(row > 0)] for row in margins]
        if may_be_empty:
            return chosen
        return [names or [name] for names, name in zip(chosen, best, strict=True)]

    return model


def _fit_svms(rows: Matrix, gold: Matrix, balanced: bool) -> tuple[Matrix, np.ndarray]:
    """A linear SVM for each class against the rest: its column of weights, and its bias."""
    from scipy import sparse
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    class_weight = "balanced" if balanced else None
    svm = LinearSVC(
        C=0.5, dual=True, tol=0.1, max_iter=30, class_weight=class_weight, random_state=0
    )
    weights, biases = [], []
    for number in range(gold.shape[1]):
        has_class = gold[:, number].toarray().ravel()
        if has_class.min() == has_class.max():
            weights.append(sparse.csr_matrix((1, rows.shape[1])))
            biases.append(np.inf if has_class[0] else -np.inf)
            continue
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            svm.fit(rows, has_class)
        weights.append(sparse.csr_matrix(svm.coef_))
        biases.append(svm.intercept_[0])
    return sparse.vstack(weights).T.tocsr(), np.array(biases)


def _fit_centroids(rows: Matrix, gold: Matrix) -> tuple[Matrix, np.ndarray]:
    """For too many classes: the nearest mean row wins, and the cost is that of a single pass."""
    from sklearn.preprocessing import normalize

    # No margin is above 0, so a row with several labels gets only its best one.
    biases = np.full(gold.shape[1], -float(rows.multiply(rows).sum(axis=1).max()) - 1)
    return normalize(gold.T @ rows).T.tocsr(), biases
