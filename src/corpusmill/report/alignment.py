"""Parallel files that drift apart."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from corpusmill.report.content import counted, first_few, visible
from corpusmill.report.statistics import Statistics
from corpusmill.utils.errors import InputError


def enforce(statistics: Statistics) -> None:
    if not statistics.recipe.checks.alignment:
        return
    lines = []
    for corpus in statistics.corpora:
        for name, (first, *later) in _stretches(statistics, corpus, ["drift"]).items():
            earliest, latest = first["start_range"]
            lines.append(
                f"{name}, line {first['first_line']}: The files drift apart here"
                + (f", or elsewhere from line {earliest} to {latest}" if earliest < latest else "")
                + f". Up to about line {first['last_line']}, {_shift(first)}."
                + (f" Also {first_few(list(map(_described, later)), '; ')}." if later else "")
            )
    if lines:
        lines.append(
            "Look for a missing, extra or split line at each end of a stretch, and correct the "
            "files. If they are right as they are, set `checks.alignment: false`."
        )
        raise InputError("\n".join(map(visible, lines)))


def warnings(statistics: Statistics, corpus: str) -> Iterator[str]:
    """The stretches that do not stop the run, dialogues apart."""
    verdicts = ["doubtful"] if statistics.recipe.checks.alignment else ["doubtful", "drift"]
    for name, found in _stretches(statistics, corpus, verdicts).items():
        yield (
            f"{name}: The files seem to drift apart, judging by line lengths: "
            f"{first_few(list(map(_described, found)), '; ')}. "
            "Look for a missing or extra line at each end of a stretch."
        )


def _stretches(
    statistics: Statistics, corpus: str, verdicts: Collection[str]
) -> dict[str, list[dict[str, Any]]]:
    """By the name of the line-aligned files. The columns of a table cannot drift."""
    found = defaultdict(list)
    for drift in statistics.profile["drift"]:
        # Profiles from before stretches were reviewed have no verdict.
        if drift["corpus"] == corpus and drift.get("verdict", "doubtful") in verdicts:
            part = statistics.part(corpus, drift["origin"])
            if part.roles:
                found[part.name].append(drift)
    return found


def _described(drift: dict[str, Any]) -> str:
    return f"from about line {drift['first_line']} to {drift['last_line']}, {_shift(drift)}"


def _shift(drift: dict[str, Any]) -> str:
    lines, side = counted(abs(drift["offset"]), "line"), "below" if drift["offset"] > 0 else "above"
    return f"each target stands {lines} {side} its source"
