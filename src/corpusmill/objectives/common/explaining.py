"""How a task shows one prediction to a person: named fields, with marks on parts of their text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from corpusmill.objectives.common.scoring import Case

REFERENCE, PREDICTION = "reference", "prediction"


class Mark(NamedTuple):
    """A span of characters. Marks may overlap."""

    start: int
    end: int
    kind: Literal["missed", "wrong", "right"]
    """In the reference alone, in the prediction alone, or in both."""
    note: str
    """Shown after the span. It says in words what the mark means."""


class Field(NamedTuple):
    name: str
    value: str | float
    marks: Sequence[Mark] = ()


def plain_fields(given: Mapping[str, Any], case: Case) -> list[Field]:
    """The inputs, the prediction and the reference, without marks."""
    values = {**given, PREDICTION: case.prediction, REFERENCE: case.reference}
    return [Field(name, readable(value)) for name, value in values.items()]


def readable(value: Any) -> str | float:
    """A text or a number as it is, a list of texts as lines, and anything else as JSON."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return "\n".join(value)
    return json.dumps(value, ensure_ascii=False)
