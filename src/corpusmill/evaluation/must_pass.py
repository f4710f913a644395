"""Checks a model's answers to the rows of `promote.must_pass`, and words the outcome."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from corpusmill.data.chat_rows import with_structures
from corpusmill.evaluation.results import Result
from corpusmill.evaluation.searching import NO_COLLECTIONS, Collections, in_words
from corpusmill.objectives import Objective
from corpusmill.report.content import Cell, Table, counted, first_few, shortened

Outcome = Mapping[str, Any]
"""`must_pass` of `run --json`."""

_MAX_SHOWN = 20
_CELL_LENGTH = 200


def check_answers(
    objective: Objective,
    results: Sequence[Result],
    file: str,
    places: Mapping[str, Any],
    collections: Collections = NO_COLLECTIONS,
) -> dict[str, Any]:
    """An answer on which the model abstains is not right, whatever its prediction.

    `places` has the `lines` of the rows, their `ids` if they have any, and the `unit` of a line.
    """
    are_right = objective.are_right([result.case for result in results])
    pairs = zip(results, are_right, strict=True)
    failed = [each for each, is_right in pairs if not is_right or each.measures.get("abstain")]
    ids = places["ids"]
    failures = [
        {
            "line": places["lines"][result.row],
            **({"id": ids[result.row]} if ids and ids[result.row] else {}),
            "input": with_structures(result.input),
            "reference": result.reference,
            "prediction": result.prediction,
            "abstain": bool(result.measures.get("abstain")),
        }
        for result in in_words(failed, collections)
    ]
    return {
        "file": file,
        "unit": places["unit"],
        "rows": len(results),
        "trained_on": sum(result.trained_on for result in results),
        "failures": failures,
    }


def must_pass_summary(outcome: Outcome) -> str:
    """It names lines and quotes no row, because the registry keeps a verdict's reason."""
    rows, failures = counted(outcome["rows"], "must-pass row"), outcome["failures"]
    if not failures:
        return f"It passes the {rows}."
    lines = first_few([str(failure["line"]) for failure in failures])
    unit = outcome["unit"] + ("s" if failures[1:] else "")
    return f"It fails {len(failures):,} of {rows}: {outcome['file']}, {unit} {lines}."


def must_pass_caveats(outcome: Outcome | None) -> Iterator[str]:
    if outcome and outcome["trained_on"]:
        yield (
            f"An earlier model that this one builds on trained on {outcome['trained_on']:,} of "
            "the must-pass rows. They must still be right, but say less about new rows."
        )


def failure_table(outcome: Outcome) -> Table:
    """The first failures, with shortened texts. Its title says where they are."""
    failures = outcome["failures"]
    rows: list[list[Cell]] = [
        [
            str(failure["line"]) + (f" (id {failure['id']})" if "id" in failure else ""),
            " | ".join(map(_text, failure["input"].values())),
            _text(failure["reference"]),
            _text(failure["prediction"]) + (" (abstains)" if failure["abstain"] else ""),
        ]
        for failure in failures[:_MAX_SHOWN]
    ]
    title = f"Failed must-pass rows of {outcome['file']}"
    if failures[_MAX_SHOWN:]:
        title += f": the first {_MAX_SHOWN} of {len(failures):,}"
    return Table(title, [outcome["unit"].capitalize(), "Input", "Expected", "Predicted"], rows)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return shortened(" ".join(map(_text, value)), _CELL_LENGTH)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _CELL_LENGTH)
