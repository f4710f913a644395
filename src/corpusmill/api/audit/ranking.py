"""From frozen vectors to how doubtful each label is."""

from collections.abc import Sequence

import numpy as np

from corpusmill.api.audit.doubts import (
    SUSPECT_SCORE,
    Doubts,
    multi_label_doubts,
    single_label_doubts,
)
from corpusmill.api.audit.folds import Fold
from corpusmill.api.audit.linear_model import out_of_fold_probabilities, standardise
from corpusmill.api.audit.similar_classes import SimilarClasses, similar_classes


def rank_labels(
    vectors: np.ndarray,
    gold: np.ndarray,
    rare: np.ndarray,
    folds: Sequence[Fold],
    names: Sequence[str],
    *,
    is_multi: bool,
) -> tuple[Doubts, list[SimilarClasses]]:
    """`gold` and `rare` have a column for each of `names`. `vectors` are changed in place."""
    standardise(vectors)
    probabilities = out_of_fold_probabilities(vectors, gold, folds, is_multi=is_multi)
    similar = similar_classes(probabilities, gold, names)
    if is_multi:
        return multi_label_doubts(probabilities, gold, rare), similar
    trusted = single_label_doubts(probabilities, gold, rare).scores <= SUSPECT_SCORE
    del probabilities  # It can take a gigabyte.
    # Wrong labels blur the border between similar classes, so fit again without the suspects.
    folds = [Fold(fold.judged, fold.trained & trusted) for fold in folds]
    probabilities = out_of_fold_probabilities(vectors, gold, folds, is_multi=False)
    return single_label_doubts(probabilities, gold, rare), similar
