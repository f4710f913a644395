"""Scoring tool calls. A prediction and a reference each list the assistant's turns."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from corpusmill.objectives.common.scoring import Case, Scorer
from corpusmill.tokenizer.tool_calls import Call, Reply, in_openai_layout

Said = str | dict[str, Any]
"""One turn as JSON: its text or, if it has calls, its `content` and `tool_calls`."""

MALFORMED = "malformed_call"
CALL_METRICS = (
    *("call_accuracy", "call_parse_rate", "tool_accuracy"),
    *("argument_accuracy", "false_call_rate"),
)


def call_fields(reply: Reply) -> dict[str, Any]:
    """What an answer says about calls."""
    fields = {"tool_calls": list(map(in_openai_layout, reply.calls))}
    return {**fields, MALFORMED: True} if reply.malformed else fields


def as_said(reply: Reply) -> Said:
    if reply.calls or reply.malformed:
        return {"content": reply.content, **call_fields(reply)}
    return reply.content


def content_of(said: Said) -> str:
    return said if isinstance(said, str) else str(said["content"])


def calls_of(said: Said) -> list[Call]:
    return [] if isinstance(said, str) else [each["function"] for each in said["tool_calls"]]


def as_text(said: Said) -> str:
    """The content and a line of JSON for each call, whichever chat template a model has."""
    calls = [json.dumps(call, ensure_ascii=False) for call in calls_of(said)]
    return "\n".join(filter(None, [content_of(said), *calls]))


class _Count(NamedTuple):
    right: int
    total: int


def _turn_counts(predicted: Said, reference: Said) -> dict[str, _Count]:
    made, due = calls_of(predicted), calls_of(reference)
    if not due:
        has_tried = not isinstance(predicted, str)
        return {"call_accuracy": _Count(not has_tried, 1), "false_call_rate": _Count(has_tried, 1)}
    # Further calls count as wrong ones, or calling every tool would score well.
    calls = max(len(made), len(due))
    named = _in_common([call["name"] for call in made], [call["name"] for call in due])
    exact = _in_common(list(map(_comparable, made)), list(map(_comparable, due)))
    return {
        "call_accuracy": _Count(exact == calls, 1),
        "call_parse_rate": _Count(calls if made else 0, calls),
        "tool_accuracy": _Count(named, calls),
        "argument_accuracy": _Count(exact, calls),
    }


def _in_common(one: list[str], other: list[str]) -> int:
    return (Counter(one) & Counter(other)).total()


def _comparable(call: Call) -> str:
    return json.dumps(_normalised(call), sort_keys=True)


def _normalised(value: Any) -> Any:
    """JSON has one kind of number, so 2.0 is 2. An argument that is null is not given."""
    if isinstance(value, dict):
        return {key: _normalised(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_normalised, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _turns(case: Case) -> list[tuple[Said, Said]]:
    """A row of plain text has none."""
    if isinstance(case.reference, str):
        return []
    return list(zip(case.prediction, case.reference, strict=True))


def _counts(metric: str, case: Case) -> _Count:
    counts = [_turn_counts(*turn).get(metric, _Count(0, 0)) for turn in _turns(case)]
    return _Count(sum(each.right for each in counts), sum(each.total for each in counts))


def scorer(metric: str, cases: Sequence[Case]) -> Scorer:
    """NaN on cases that have no turn to which the metric applies."""
    right, total = np.array([_counts(metric, case) for case in cases], float).reshape(-1, 2).T
    return lambda at: float(right[at].sum() / total[at].sum()) if total[at].any() else np.nan


def is_right(case: Case) -> bool:
    right, total = _counts("call_accuracy", case)
    return 0 < total == right


def severity(case: Case) -> int:
    """0 for right calls, 1 for wrong arguments, and 2 for a wrong, missing or needless tool."""
    named, calls = _counts("tool_accuracy", case)
    if named < calls or _counts("false_call_rate", case).right:
        return 2
    return int(first_wrong_turn(case) is not None)


def first_wrong_turn(case: Case) -> int | None:
    counts = (_turn_counts(*turn)["call_accuracy"] for turn in _turns(case))
    return next((position for position, count in enumerate(counts) if not count.right), None)


def has_calls(cases: Sequence[Case]) -> bool:
    responses = (case.reference for case in cases if isinstance(case.reference, list))
    return any(calls_of(said) for turns in responses for said in turns)


def most_frequent_turn(cases: Sequence[Case]) -> Said:
    """The calls that are due most often, or an empty text if most often none is."""
    turns = [said for c in cases if isinstance(c.reference, list) for said in c.reference]
    keys = [tuple(sorted(map(_comparable, calls_of(said)))) for said in turns]
    if not keys:
        return ""
    [(key, _)] = Counter(keys).most_common(1)
    return as_said(Reply("", calls_of(turns[keys.index(key)])))
