"""Whether a converted export ships, given its scores and the torch model's."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from corpusmill.evaluation.results import Result

# A loss of exactly `max_loss` ships, however its last digit was rounded.
_ROUNDING = 1e-9
# Two runtimes never predict the same float, so numbers count as equal within this tolerance.
_NUMBER_TOLERANCE = 0.01


class Scores(NamedTuple):
    """One metric of the torch model and of a format. None if it has no value on these rows."""

    metric: str
    torch: float | None
    converted: float | None
    lower_is_better: bool = False


def metrics_to_hold(deciding: str, torch_metrics: Mapping[str, float]) -> Iterator[str]:
    """The metric that decides the gate, and those that it could be traded against."""
    yield deciding
    # Accuracy is the same whether or not a model abstains, so it cannot show a lost precision.
    if "selective_accuracy" in torch_metrics and deciding != "selective_accuracy":
        yield "selective_accuracy"
    # Abstaining more often would raise a selective accuracy.
    if "coverage" in torch_metrics and deciding.endswith("selective_accuracy"):
        yield "coverage"


def excess_loss(scores: Scores, max_loss: float) -> str | None:
    """A sentence on why these scores keep the format from shipping, if they do."""
    metric, torch, converted, lower_is_better = scores
    if torch is None or not math.isfinite(torch):
        return f"The torch model has no {metric} on the test rows to compare it with."
    if converted is None or math.isnan(converted):
        return f"It has no {metric} on the test rows, where torch has {torch:.4g}."
    loss = converted - torch if lower_is_better else torch - converted
    if loss <= (max_loss + _ROUNDING) * abs(torch):
        return None
    amount = f"{100 * loss / abs(torch):.3g}%" if torch else f"{loss:.3g}"
    return (
        f"Its {metric} is {converted:.4g} and torch's is {torch:.4g}: a loss of {amount}, where "
        f"`export.max_loss` allows {100 * max_loss:g}%."
    )


def agreement(torch: Sequence[Result], converted: Sequence[Result]) -> float | None:
    """The fraction of the rows with the same answer from both, or None without rows."""
    equal = [
        _is_equal(ours.prediction, theirs.prediction)
        and ours.measures.get("abstain") == theirs.measures.get("abstain")
        for ours, theirs in zip(torch, converted, strict=True)
    ]
    return sum(equal) / len(equal) if equal else None


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_NUMBER_TOLERANCE, abs_tol=_NUMBER_TOLERANCE)
    return bool(first == second)
