"""Ranks the models of a sweep."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.evaluation.custom_metrics import NO_METRICS, CustomMetrics
from corpusmill.evaluation.results import Result, count_units, scored, units_of
from corpusmill.evaluation.scores import interval, scorer_of, sign_of
from corpusmill.objectives import Objective
from corpusmill.utils.errors import InputError


class RankedModel(NamedTuple):
    position: int
    """The model's index in the list that was passed to `rank`."""
    score: float
    interval: list[float] | None
    inputs: int


def rank(
    objective: Objective,
    metric: str,
    models: Sequence[Sequence[Result]],
    custom: CustomMetrics = NO_METRICS,
) -> list[RankedModel]:
    """Best first, on the inputs that all answered and none trained on. Ties keep their order."""
    unseen = [scored(results) for results in models]
    # Rows are matched by input alone, since variants may read the references differently.
    shared = set.intersection(*({(r.corpus, r.input_hash) for r in each} for each in unseen))
    if not shared:
        raise InputError(
            "No validation row is new to all the variants, so they cannot be ranked. Give a "
            "corpus `valid` files that none trains on; the training is cached."
        )
    ranking = []
    for position, answered in enumerate(unseen):
        results = [r for r in answered if (r.corpus, r.input_hash) in shared]
        score, everything = scorer_of(objective, metric, results, custom), np.arange(len(results))
        bounds = interval(score, units_of(results), everything, is_custom=metric in custom)
        ranking.append(RankedModel(position, score(everything), bounds, count_units(results)))
    sign = -sign_of(objective, metric, custom)
    return sorted(ranking, key=lambda each: (np.isnan(each.score), sign * each.score))
