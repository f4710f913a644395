"""The unigram baseline, which a language model must beat."""

from collections.abc import Sequence

import numpy as np

from corpusmill.objectives.common.scoring import Case

TARGET_IDS = "target_ids"
"""The measure with the token ids that a language model's loss was summed over."""


def unigram_losses(cases: Sequence[Case], training_counts: np.ndarray) -> list[float]:
    """Each case's negative log-likelihood, by the counts of the training rows and the other cases.

    The other cases are counted because a model that is scored untrained has no training rows.
    """
    targets = [np.array(case.measures[TARGET_IDS], np.int64) for case in cases]
    counts = training_counts + np.bincount(np.concatenate(targets), minlength=len(training_counts))
    # Witten-Bell smoothing: the more distinct tokens were seen, the likelier an unseen one is.
    distinct, total = int(np.count_nonzero(counts)) or 1, int(counts.sum())
    losses = []
    for ids in targets:
        tokens, repeats = np.unique(ids, return_counts=True)
        elsewhere = counts[tokens] - repeats
        probabilities = (elsewhere + distinct / len(counts)) / (total - len(ids) + distinct)
        losses.append(float(-(repeats * np.log(probabilities)).sum()))
    return losses
