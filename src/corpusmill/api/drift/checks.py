"""Comparing measured inputs with the reference, and deciding whether they have drifted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from corpusmill.api.drift import shifts
from corpusmill.api.drift.shifts import Shift, Side
from corpusmill.evaluation.input_summary.measuring import answer_values, predicted_classes
from corpusmill.evaluation.input_summary.stored import MIN_HELD_OUT, Distribution, Reference
from corpusmill.objectives.common.base import Answer

FALSE_ALARM_RATE = 0.01
"""The most often that a log of inputs like the reference's raises an alarm, over all checks."""
MIN_INPUTS = 50
"""A log with fewer distinct inputs gets no verdict."""
NOVEL_PERCENTILE = 95
"""An input is novel if it is further from the training rows than this percentile of valid."""


class Measured(NamedTuple):
    """A log's inputs. What the reference lacks is not measured."""

    lengths: np.ndarray
    distances: np.ndarray | None = None
    answers: Sequence[Answer] = ()


class _Check(NamedTuple):
    shifts: list[Shift]
    """With p-values that are corrected for the number of tests in this check."""
    details: Mapping[str, Any] = {}


def run_checks(reference: Reference, log: Measured) -> dict[str, dict[str, Any]]:
    """The result of each check that the reference allows, as JSON."""
    size, checks = reference.inputs, {}
    if reference.distance and log.distances is not None:
        shift = shifts.tail_shift(
            reference.distance, size, log.distances, "above", NOVEL_PERCENTILE
        )
        checks["novelty"] = _Check([shift._replace(what="unlike the training rows")])
    if reference.classes:
        checks["classes"] = _classes(reference.classes, size, log.answers)
    if reference.confidence:
        scores = answer_values(log.answers, "score")
        checks["confidence"] = _numbers(reference.confidence, size, scores, ["below"])
    if reference.prediction:
        values = answer_values(log.answers, "prediction")
        checks["prediction"] = _numbers(reference.prediction, size, values, ["below", "above"])
    checks["length"] = _numbers(reference.length, size, log.lengths, ["below", "above"])
    can_tell = len(log.lengths) >= MIN_INPUTS and size >= MIN_HELD_OUT
    return {name: _result(check, len(checks), can_tell) for name, check in checks.items()}


def verdict(results: Mapping[str, Mapping[str, Any]]) -> bool | None:
    """Whether any check found drift. None if there are too few inputs to tell."""
    found = [result["drifted"] for result in results.values()]
    return None if None in found else any(found)


def _numbers(
    reference: Distribution, size: int, values: np.ndarray, sides: Sequence[Side]
) -> _Check:
    found = list(shifts.distribution_shifts(reference, size, values, sides))
    median = {"expected": reference.cuts[50].value, "observed": float(np.median(values))}
    return _Check(shifts.corrected(found, len(found)), {"median": median})


def _classes(before: Mapping[str, int], size: int, answers: Sequence[Answer]) -> _Check:
    now = Counter(name for answer in answers for name in predicted_classes(answer))
    by_class = {
        name: shifts.fraction_shift(
            f"predicted as {name}", (count, size), (now[name], len(answers))
        )
        for name, count in before.items()
    }
    # Each class is tested in both directions, and together they get half of the check's error.
    found = shifts.corrected(by_class.values(), 2 * 2 * len(by_class))
    if not isinstance(answers[0]["prediction"], list):
        found += shifts.corrected([shifts.mix_shift(before, now)], 2)
    most_changed = sorted(by_class.items(), key=lambda pair: pair[1].p_value)
    rows = [
        {"class": name, "expected": shift.expected, "observed": shift.observed}
        for name, shift in most_changed
    ]
    return _Check(found, {"by_class": rows})


def _result(check: _Check, checks: int, can_tell: bool) -> dict[str, Any]:
    """A check is reported by one of its tests: one that raises the alarm, else the nearest."""

    def raises_alarm(shift: Shift) -> bool:
        return shift.is_large and shift.p_value <= FALSE_ALARM_RATE

    shift = min(
        shifts.corrected(check.shifts, checks),
        key=lambda each: (not raises_alarm(each), each.p_value, -_change(each)),
    )
    return {
        "drifted": raises_alarm(shift) if can_tell else None,
        "what": shift.what,
        "expected": shift.expected,
        "observed": shift.observed,
        "p_value": shift.p_value,
        **check.details,
    }


def _change(shift: Shift) -> float:
    return shift.observed - shift.expected
