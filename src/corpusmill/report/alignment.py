"""The error and the warnings about line-aligned files that drift apart."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from corpusmill.report.content import counted, first_few, visible
from corpusmill.report.stats import DataStats
from corpusmill.utils.errors import InputError


def enforce(stats: DataStats) -> None:
    if not stats.recipe.checks.alignment:
        return
    lines = []
    for corpus in stats.corpora:
        for name, (first, *later) in _stretches(stats, corpus, ["drift"]).items():
            earliest, latest = first["start_range"]
            line = f"{name}, line {first['first_line']}: The files drift apart here"
            if earliest < latest:
                line += f", or elsewhere from line {earliest} to {latest}"
            line += f". Up to about line {first['last_line']}, {_shift(first)}."
            lines.append(f"{line} Also {_described(later)}." if later else line)
    if lines:
        lines.append(
            "Look for a missing, extra or split line at each end of a stretch, and correct the "
            "files. If they are right as they are, set `checks.alignment: false`."
        )
        raise InputError("\n".join(map(visible, lines)))


def warnings(stats: DataStats, corpus: str) -> Iterator[str]:
    """Warn of the stretches that do not stop the run, unless they are dialogues."""
    verdicts = ["doubtful"] if stats.recipe.checks.alignment else ["doubtful", "drift"]
    for name, found in _stretches(stats, corpus, verdicts).items():
        yield (
            f"{name}: The files seem to drift apart, judging by line lengths: {_described(found)}. "
            "Look for a missing or extra line at each end of a stretch."
        )


def _stretches(
    stats: DataStats, corpus: str, verdicts: Collection[str]
) -> dict[str, list[dict[str, Any]]]:
    """The stretches by file name. Only line-aligned files count: table columns cannot drift."""
    found = defaultdict(list)
    for drift in stats.profile["drift"]:
        # Profiles that release 0.1.0 wrote have no verdict.
        if drift["corpus"] == corpus and drift.get("verdict", "doubtful") in verdicts:
            source = stats.source(corpus, drift["origin"])
            if source.roles:
                found[source.name].append(drift)
    return found


def _described(drifts: list[dict[str, Any]]) -> str:
    each = [f"from about line {d['first_line']} to {d['last_line']}, {_shift(d)}" for d in drifts]
    return first_few(each, "; ")


def _shift(drift: dict[str, Any]) -> str:
    lines, side = counted(abs(drift["offset"]), "line"), "below" if drift["offset"] > 0 else "above"
    return f"each target is {lines} {side} its source"
