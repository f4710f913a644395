"""The part of the evaluation page that follows from the predictions alone, as JSON.

It is cached with the other reports, and its size does not grow with the rows or the classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from corpusmill.evaluation.excerpts import pieces_of
from corpusmill.evaluation.mistakes import Mistake, Mistakes
from corpusmill.objectives import Objective
from corpusmill.objectives.common.scoring import Case
from corpusmill.report.content import shortened

FINDINGS = "findings.json"
_MAX_CLASSES = 200
_MAX_PAIRS = 50
_MAX_EXAMPLES = 100
_NAME_CHARACTERS = 80


def findings(
    objective: Objective,
    cases: Sequence[Case],
    by_class: Sequence[Mapping[str, Any]],
    mistakes: Mistakes,
) -> dict[str, Any]:
    """`by_class` has a row for each class, the lowest F1 first."""
    pairs = objective.confused_pairs(cases)
    support = {row["class"]: row["support"] for row in by_class}
    curves = objective.precision_curves(cases)
    return {
        **({"precision_curves": curves} if curves else {}),
        "deciding_metric": objective.deciding_metric(cases),
        "lower_is_better": sorted(objective.lower_is_better),
        "class_count": len(by_class),
        "classes": [{**row, "class": _name(row["class"])} for row in by_class[:_MAX_CLASSES]],
        "pair_count": len(pairs),
        "pairs": [
            {"expected": _name(gold), "predicted": _name(other), "count": count}
            | {"support": support.get(gold)}
            for (gold, other), count in pairs.most_common(_MAX_PAIRS)
        ],
        "right_answers": mistakes.right_answers,
        "order": objective.order_of_errors(),
        "examples": [_example(mistake) for mistake in mistakes.worst[:_MAX_EXAMPLES]],
    }


def _name(name: str) -> str:
    return shortened(name, _NAME_CHARACTERS)


def _example(mistake: Mistake) -> dict[str, Any]:
    """A field is a number, or the pieces of a text."""
    fields = {
        name: [p._asdict() for p in pieces_of(value, marks)] if isinstance(value, str) else value
        for name, value, marks in mistake.fields
    }
    return {
        **mistake.location._asdict(),
        "corpus": mistake.result.corpus,
        "truncated": bool(mistake.result.measures.get("truncated")),
        "fields": fields,
    }
