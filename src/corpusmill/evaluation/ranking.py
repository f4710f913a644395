"""Putting a sweep's models in order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.errors import InputError
from corpusmill.evaluation.gate import Contender
from corpusmill.evaluation.scores import interval, new_to, scorer_of
from corpusmill.objectives import Objective


class Placing(NamedTuple):
    position: int
    """Among the contenders as they were given."""
    score: float
    interval: list[float] | None
    inputs: int


def rank(objective: Objective, metric: str, contenders: Sequence[Contender]) -> list[Placing]:
    """Best first, on the inputs that all answered and none trained on. Ties keep their order."""
    trained_on = [contender.trained_on for contender in contenders]
    shared = set.intersection(
        *({(r.corpus, r.input_hash) for r in each.results} for each in contenders)
    )
    placings = []
    for position, contender in enumerate(contenders):
        answered = [r for r in contender.results if (r.corpus, r.input_hash) in shared]
        if not (results := new_to(answered, *trained_on)):
            raise InputError(
                "No validation row is new to all the variants, so they cannot be ranked. Give a "
                "corpus `valid` files that none trains on; the training is cached."
            )
        score, everything = scorer_of(objective, metric, results), np.arange(len(results))
        placings.append(
            Placing(position, score(everything), interval(score, everything), len(results))
        )
    sign = 1 if metric in objective.lower_is_better else -1
    return sorted(placings, key=lambda each: (np.isnan(each.score), sign * each.score))
