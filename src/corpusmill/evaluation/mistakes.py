"""Finds a model's worst predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.evaluation.locations import Location, Locations
from corpusmill.evaluation.results import Result
from corpusmill.objectives import Objective
from corpusmill.objectives.common.explaining import Field

# A browser loads a whole table at once. All rows, uncut, are in predictions.jsonl.
_MAX_LISTED = 1000


class Mistake(NamedTuple):
    result: Result
    location: Location
    fields: list[Field]


class Mistakes(NamedTuple):
    worst: list[Mistake]
    """Worst first. It never holds a right answer."""
    right_answers: int


def find_mistakes(
    objective: Objective, results: Sequence[Result], locations: Locations
) -> Mistakes:
    cases = [result.case for result in results]
    is_right = np.array(objective.are_right(cases), bool)
    # An error that is not a number, as after a diverged training, ranks first.
    errors = np.nan_to_num(np.array(objective.error_scores(cases), float), nan=np.inf)
    order = np.argsort(-errors, kind="stable")
    worst = [results[position] for position in order[~is_right[order]][:_MAX_LISTED]]
    return Mistakes(
        [Mistake(r, locations[r.corpus][r.row], objective.explain(r.input, r.case)) for r in worst],
        int(is_right.sum()),
    )
