"""The warning that an abstaining model is less precise on the scored rows than it was set to be."""

from collections.abc import Mapping
from typing import Any


def missed_precision(summary: Mapping[str, Any], target: float | None) -> str | None:
    """None unless the whole interval is below `target`. `summary` is as in metrics.json."""

    def misses(metric: str) -> bool:
        interval = summary["intervals"].get(metric)
        return bool(target and interval and interval[1] < target)

    if not misses("selective_accuracy"):
        return None
    metrics = summary["metrics"]
    problem = (
        f"Only {metrics['selective_accuracy']:.1%} of its answers are right, and evaluate.abstain "
        f"asks for {target:.1%}."
    )
    if "in_scope_selective_accuracy" not in metrics or misses("in_scope_selective_accuracy"):
        return f"{problem} These rows are unlike those of valid: add such rows to it, and retrain."
    return (
        f"{problem} The cause is the rows of classes that it has not learnt: on the others, "
        f"{metrics['in_scope_selective_accuracy']:.1%} are right. Train on those classes, or give "
        "valid as large a fraction of such rows."
    )
