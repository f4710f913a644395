"""Turning a word's logit into a probability and a flag, as fitted on the validation rows.

Training replaces other tokens than scoring does, and at another rate, so raw logits are off.
"""

from typing import Self

import numpy as np
from pydantic import BaseModel

_MIN_WORDS_OF_A_KIND = 20
_THRESHOLDS = np.arange(1, 100) / 100


class WordCalibration(BaseModel, frozen=True):
    """The defaults leave a model's outputs as they are."""

    scale: float = 1.0
    offset: float = 0.0
    threshold: float = 0.5
    """The probability above which a word is flagged."""

    @classmethod
    def fit(cls, logits: np.ndarray, swapped: np.ndarray) -> Self | None:
        """Platt scaling, and then the threshold with the best F1. None for too few words."""
        from sklearn.linear_model import LogisticRegression

        usable = np.isfinite(logits)
        logits, swapped = logits[usable, None], swapped[usable]
        if min(swapped.sum(), (~swapped).sum()) < _MIN_WORDS_OF_A_KIND:
            return None
        platt = LogisticRegression().fit(logits, swapped)
        # A word counts by its probability, not its label, so that no few words decide the cut.
        scores = platt.predict_proba(logits)[:, 1]
        f1 = [scores[scores > t].sum() / ((scores > t).sum() + scores.sum()) for t in _THRESHOLDS]
        tied = _THRESHOLDS[np.equal(f1, max(f1))]
        return cls(
            scale=round(float(platt.coef_[0, 0]), 4),
            offset=round(float(platt.intercept_[0]), 4),
            threshold=float(tied[len(tied) // 2]),
        )

    def scaled(self, logits: np.ndarray) -> np.ndarray:
        """A word without tokens has the logit NaN, and gets 0."""
        return np.asarray(np.nan_to_num(self.scale * logits + self.offset))

    def flags(self, logits: np.ndarray) -> np.ndarray:
        least = np.log(self.threshold / (1 - self.threshold))
        return np.asarray(self.scale * logits + self.offset > least)
