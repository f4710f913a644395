"""Reads the scores of a run, in the form that `run --json` has them."""

from collections.abc import Iterator, Mapping
from typing import Any

from corpusmill.evaluation.formats.summary import not_shipped_warning
from corpusmill.evaluation.missed_precision import missed_precision
from corpusmill.evaluation.must_pass import must_pass_caveats
from corpusmill.evaluation.scores import caveats


def distinct_baseline(scores: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The baseline, unless it is the trivial answer, which is not shown twice."""
    baseline: Mapping[str, Any] | None = scores.get("baseline")
    return None if baseline == scores.get("floor") else baseline


def run_caveats(scores: Mapping[str, Any]) -> Iterator[str]:
    """The warnings about the test rows, precision, baseline, must-pass rows and formats."""
    if scores["test_rows"]:
        yield from caveats(scores)
        if missed := missed_precision(scores, scores.get("target_precision")):
            yield missed
    if (scores.get("baseline") or {}).get("beaten") is False:
        name = "BM25" if scores.get("fusion") else "the baseline"
        yield (
            f"The model does not clearly beat {name}. Under `promote.beat_baseline: true`, "
            "such a model does not go live."
        )
    yield from must_pass_caveats(scores.get("must_pass"))
    for record in scores.get("exports", ()):
        if not record["shipped"]:
            yield not_shipped_warning(record)
