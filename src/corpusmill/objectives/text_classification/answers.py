"""From a classifier's logits to its answers. Only numpy is used, so any runtime can share it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corpusmill.objectives.common.base import Answer
from corpusmill.objectives.common.merged_classes import MergedClasses
from corpusmill.objectives.text_classification.calibration import Calibration

DEFAULT_THRESHOLD = 0.5
_RANKED_CLASSES = 5
# The calibrated probability is best at finding mix-ups between classes, and the size of the logits
# (their energy) at finding inputs of no class. A softer softmax does nearly as well at both.
# Stored thresholds depend on this number.
CONFIDENCE_TEMPERATURE = 2


def log_softmax(logits: np.ndarray) -> np.ndarray:
    return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


def log_sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(-np.logaddexp(0, -logits))


@dataclass(frozen=True)
class Classifier:
    """Every method takes logits with a row for each input and a column for each output."""

    is_multi: bool
    outputs: Sequence[str | None]
    """The class of each output. Outputs may share a class, and None is never answered."""
    calibration: Calibration

    def answers(self, logits: np.ndarray, *, probabilities: bool = False) -> list[Answer]:
        names, scores = self._merged.names, self._probabilities(logits)
        orders = np.argsort(-scores, axis=1, kind="stable")
        chosen = self.chosen(logits) if self.is_multi else None
        answers = []
        for position, (row, order) in enumerate(zip(scores, orders, strict=True)):
            shown = order if probabilities else order[:_RANKED_CLASSES]
            ranked = list(zip([names[n] for n in shown.tolist()], row[shown].tolist(), strict=True))
            best, score = ranked[0]
            answer: Answer = {"prediction": best}
            if chosen is not None:
                ids = order[chosen[position, order]]
                answer = {"prediction": [names[n] for n in ids], "scores": row[ids].tolist()}
            answer["score"] = score
            answer["ranking"] = [list(pair) for pair in ranked[:_RANKED_CLASSES]]
            if probabilities:
                answer["probabilities"] = dict(ranked)
            answers.append(answer)
        if abstention := self.calibration.abstention:
            threshold = np.inf if abstention.threshold is None else abstention.threshold
            for answer, confidence in zip(answers, self.confidence(logits), strict=True):
                # Written so that a confidence that is not a number abstains too.
                answer["abstain"] = not confidence >= threshold
        return answers

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """What abstention goes by. It only orders the inputs, and is no probability."""
        scaled = self.calibration.scaled(logits)
        if self.is_multi:
            # The log-probability that every class is decided rightly.
            signs = np.where(np.exp(log_sigmoid(scaled)) > self._thresholds(), 1, -1)
            return np.asarray(log_sigmoid(signs * scaled).sum(1))
        # The log-odds of the best class, which unlike a probability never round to a tie.
        pooled = self._merged.pool_logits(scaled)
        ranked = np.sort(pooled / CONFIDENCE_TEMPERATURE, axis=1)
        return np.asarray(ranked[:, -1] - np.logaddexp.reduce(ranked[:, :-1], axis=1))

    def chosen(self, logits: np.ndarray) -> np.ndarray:
        """Multi-label: whether each class is predicted."""
        merged, thresholds = self._merged, self._thresholds()
        by_output = np.exp(log_sigmoid(self.calibration.scaled(logits)))
        # A merged class is predicted if one of its outputs is, or if their sum makes it likely.
        # The low thresholds of rare classes would let a sum pass far too often.
        limits = merged.largest(np.maximum(thresholds, DEFAULT_THRESHOLD)[None])
        any_output = merged.largest(by_output - thresholds) > 0
        return np.asarray(any_output | (merged.add_up(by_output) > limits))

    @cached_property
    def _merged(self) -> MergedClasses:
        return MergedClasses(self.outputs)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        merged, scaled = self._merged, self.calibration.scaled(logits)
        if self.is_multi:
            return np.asarray(np.minimum(1, merged.add_up(np.exp(log_sigmoid(scaled)))))
        return np.asarray(np.exp(log_softmax(merged.pool_logits(scaled))))

    def _thresholds(self) -> np.ndarray:
        return np.array(self.calibration.thresholds or [DEFAULT_THRESHOLD] * len(self.outputs))
