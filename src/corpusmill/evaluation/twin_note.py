"""The sentence on the test inputs that have a near twin in train, and the score without them."""

from collections.abc import Mapping
from typing import Any

from corpusmill.report.content import counted, figure
from corpusmill.report.twins import twin_count


def twin_note(twins: Mapping[str, Any] | None, metrics: Mapping[str, float]) -> str | None:
    """`twins` is `near_twins` of `run --json`, and `metrics` the full scores. None if no twins."""
    if not twins or not twins["in_train"]:
        return None
    count, metric = twin_count(twins["in_train"], twins["test_inputs"]), twins["metric"]
    if not twins["metrics"]:
        left = counted(twins["rows_left"], "row")
        return f"{count} That leaves {left}, too little for a score without them."
    if metric not in twins["metrics"] or metric not in metrics:
        return f"{count} Without them, there is no {metric}."
    without = figure(twins["metrics"][metric])
    if ends := twins["intervals"][metric]:
        without += f" ({figure(ends[0])} to {figure(ends[1])})"
    return f"{count} Without them, {metric} is {without}; with them, {figure(metrics[metric])}."
