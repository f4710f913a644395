"""Finds a model's worst predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.evaluation.locations import Location, Locations
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.searching import NO_COLLECTIONS, Collections, document_texts
from corpusmill.objectives import Objective
from corpusmill.objectives.common.explaining import Field
from corpusmill.objectives.common.retrieval import TEXTS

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
    objective: Objective,
    results: Sequence[Result],
    locations: Locations,
    collections: Collections = NO_COLLECTIONS,
) -> Mistakes:
    cases = [result.case for result in results]
    is_right = np.array(objective.are_right(cases), bool)
    # An error that is not a number, as after a diverged training, ranks first.
    errors = np.nan_to_num(np.array(objective.error_scores(cases), float), nan=np.inf)
    order = np.argsort(-errors, kind="stable")
    worst = [results[position] for position in order[~is_right[order]][:_MAX_LISTED]]
    texts = {TEXTS: document_texts(worst, collections)} if collections else {}

    def explained(result: Result) -> Mistake:
        case = result.case._replace(measures={**result.case.measures, **texts})
        location = locations[result.corpus][result.row]
        return Mistake(result, location, objective.explain(result.input, case))

    return Mistakes(list(map(explained, worst)), int(is_right.sum()))
