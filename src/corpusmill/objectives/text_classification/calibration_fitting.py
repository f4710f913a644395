"""Fitting a `Calibration` to the logits of the validation inputs.

`gold` has the shape of `logits`, and marks the outputs that are right for each input.
"""

import numpy as np

from corpusmill.objectives.text_classification.abstention import choose_threshold
from corpusmill.objectives.text_classification.answers import Classifier, log_sigmoid, log_softmax
from corpusmill.objectives.text_classification.calibration import Calibration
from corpusmill.objectives.text_classification.thresholds import choose_thresholds

MIN_INPUTS = 20
"""With fewer, a fit is more likely to harm the scores than to help them."""
# Normal priors around "no change". They matter only where the rows say little.
_LOG_TEMPERATURE_SPREAD = 1.0
_OFFSET_SPREAD = 1.0
_LOG_TEMPERATURE_BOUNDS = (-3.0, 3.0)
_FOLDS = 5


def fit_calibration(
    logits: np.ndarray,
    gold: np.ndarray,
    *,
    is_multi: bool,
    precision: float | None,
    groups: np.ndarray | None = None,
) -> Calibration:
    """`precision` is the target of `evaluate.abstain`, and `groups` has each input's group."""
    calibration = _fit_multi(logits, gold) if is_multi else _fit_single(logits, gold)
    if precision is None:
        return calibration
    if is_multi:
        confidence, is_right = _out_of_fold(logits, gold)
    else:
        confidence = _classifier(False, logits, calibration).confidence(logits)
        is_right = gold[np.arange(len(gold)), logits.argmax(1)]
    abstention = choose_threshold(confidence, is_right, precision, groups)
    return calibration.model_copy(update={"abstention": abstention})


def _fit_single(logits: np.ndarray, gold: np.ndarray) -> Calibration:
    """Temperature scaling (Guo et al., 2017). It changes no prediction."""
    from scipy.optimize import minimize_scalar

    usable = gold.any(1) & np.isfinite(logits).all(1)
    logits, gold = logits[usable], gold[usable]
    if len(logits) < MIN_INPUTS:
        return Calibration()
    rows, classes = logits.shape
    # One imagined mistake, spread over all rows, keeps a faultless model from claiming certainty.
    smoothing = 1 / (rows + 2)
    targets = np.full(logits.shape, smoothing / (classes - 1))
    targets[np.arange(rows), np.where(gold, logits, -np.inf).argmax(1)] = 1 - smoothing

    def loss(log_temperature: float) -> float:
        nll = -(targets * log_softmax(logits / np.exp(log_temperature))).sum()
        return float(nll + (log_temperature / _LOG_TEMPERATURE_SPREAD) ** 2 / 2)

    best = minimize_scalar(loss, bounds=_LOG_TEMPERATURE_BOUNDS, method="bounded")
    return Calibration(inputs=rows, temperature=round(float(np.exp(best.x)), 4))


def _fit_multi(logits: np.ndarray, gold: np.ndarray) -> Calibration:
    """Platt scaling with one slope for all classes, and then a threshold for each class."""
    from scipy.optimize import minimize

    usable = np.isfinite(logits).all(1)
    logits, gold = logits[usable], gold[usable]
    if len(logits) < MIN_INPUTS:
        return Calibration()
    rows, classes = logits.shape
    smoothing = 1 / (gold.size + 2)
    targets = np.where(gold, 1 - smoothing, smoothing)
    spreads = np.array([_LOG_TEMPERATURE_SPREAD, *[_OFFSET_SPREAD] * classes])

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        cooled = logits / np.exp(values[0])
        scaled = cooled + values[1:]
        log_probabilities = log_sigmoid(scaled)
        nll = ((1 - targets) * scaled - log_probabilities).sum()
        errors = np.exp(log_probabilities) - targets
        gradient = np.append(-(errors * cooled).sum(), errors.sum(0))
        return nll + np.square(values / spreads).sum() / 2, gradient + values / spreads**2

    bounds = [_LOG_TEMPERATURE_BOUNDS, *[(None, None)] * classes]
    best = minimize(loss_and_gradient, np.zeros(1 + classes), jac=True, bounds=bounds).x
    scaling = Calibration(
        inputs=rows,
        temperature=round(float(np.exp(best[0])), 4),
        offsets=best[1:].round(4).tolist(),
    )
    thresholds = choose_thresholds(np.exp(log_sigmoid(scaling.scaled(logits))), gold)
    return scaling.model_copy(update={"thresholds": thresholds})


def _out_of_fold(logits: np.ndarray, gold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each multi-label input's confidence and whether it is right, by a fit to the other inputs.

    Thresholds look better on the inputs that chose them than they will on new ones.
    """
    confidence, is_right = np.zeros(len(logits)), np.zeros(len(logits), bool)
    for fold in range(_FOLDS):
        held = np.arange(len(logits)) % _FOLDS == fold
        classifier = _classifier(True, logits, _fit_multi(logits[~held], gold[~held]))
        confidence[held] = classifier.confidence(logits[held])
        is_right[held] = (classifier.chosen(logits[held]) == gold[held]).all(1)
    return confidence, is_right


def _classifier(is_multi: bool, logits: np.ndarray, calibration: Calibration) -> Classifier:
    return Classifier(is_multi, [str(output) for output in range(logits.shape[1])], calibration)
