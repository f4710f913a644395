"""Choosing how far the best span must lead "no answer" to be given."""

import numpy as np
from numpy.typing import ArrayLike

MARGIN = "min_answer_margin"
"""The key of the threshold in an export's calibration."""
_MIN_ROWS_OF_A_KIND = 10
_CANDIDATES = 201


def choose_margin(margins: ArrayLike, gains: ArrayLike) -> float | None:
    """The threshold with the best F1. None if too few rows speak for or against answering.

    A row's margin is its best span's logit less that of "no answer". Its gain is the F1 of that
    span less the F1 of the empty answer.
    """
    margins, gains = np.asarray(margins, float), np.asarray(gains, float)
    usable = np.isfinite(margins)
    margins, gains = margins[usable], gains[usable]
    if min((gains > 0).sum(), (gains < 0).sum()) < _MIN_ROWS_OF_A_KIND or not margins.std():
        return None
    # The exact best cut follows single rows. So a row near the threshold counts as partly answered,
    # and the fewer rows there are, the wider that zone is.
    width = margins.std() * len(margins) ** -0.2
    candidates = np.append(0, np.linspace(margins.min(), margins.max(), _CANDIDATES))
    answered = (1 + np.tanh((margins - candidates[:, None]) / width)) / 2
    # A trained model is often best at 0, so a candidate's gain over 0 counts less a standard error.
    changes = (answered - answered[0]) * gains
    cautious_gains = changes.sum(1) - np.sqrt(np.square(changes).sum(1))
    return round(float(candidates[cautious_gains.argmax()]), 4)
