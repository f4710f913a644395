"""Writes an evaluation's reports: predictions, scores, worst rows, classes and confusions."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.evaluation.confusion import draw_confusions
from corpusmill.evaluation.excerpts import with_brackets
from corpusmill.evaluation.findings import FINDINGS, findings
from corpusmill.evaluation.locations import Locations
from corpusmill.evaluation.mistakes import Mistake, find_mistakes
from corpusmill.evaluation.results import RESULTS, Result, count_units, positions_by_corpus
from corpusmill.evaluation.scores import class_table
from corpusmill.evaluation.searching import NO_COLLECTIONS, Collections
from corpusmill.objectives import Objective
from corpusmill.objectives.common.retrieval import CUT_DOCUMENTS, SEARCHED
from corpusmill.objectives.common.unigram import TARGET_IDS
from corpusmill.report.content import shortened
from corpusmill.store import write_json

REPORTS = "reports"
_MAX_CELL_LENGTH = 1000


def write_predictions(results: Sequence[Result], locations: Locations, folder: Path) -> None:
    """Every result, whole, with its place in the user's files."""
    (folder / REPORTS).mkdir(parents=True, exist_ok=True)
    with (folder / REPORTS / RESULTS).open("w", encoding="utf-8") as file:
        for result in results:
            row = vars(result) | locations[result.corpus][result.row].fields()
            file.write(json.dumps(row, ensure_ascii=False) + "\n")


def write_reports(
    objective: Objective,
    results: Sequence[Result],
    summary: Mapping[str, Any],
    locations: Locations,
    folder: Path,
    collections: Collections = NO_COLLECTIONS,
) -> None:
    """`results` are the scored ones, and `summary` is what `summarise` made of them."""
    by_class = class_table(objective, results, summary["untested_classes"])
    by_class.sort(key=lambda row: (not row["support"], row["f1"], -row["support"]))
    classes = [_class_row(row) for row in by_class]
    cases = [result.case for result in results]
    mistakes = find_mistakes(objective, results, locations, collections)
    tables = {
        "scores": list(_score_rows(results, summary)),
        "worst": [_mistake_row(mistake) for mistake in mistakes.worst],
        "classes": classes,
    }
    for name, rows in tables.items():
        if rows:
            write_json(folder / REPORTS / f"{name}.json", as_table(rows))
    if confusions := objective.confusions(cases):
        draw_confusions(confusions, folder / REPORTS / "confusion.svg")
    write_json(folder / FINDINGS, findings(objective, cases, classes, mistakes))


def as_table(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Convert rows to pandas' "split" layout, which MLflow shows as a table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return {"columns": columns, "data": [[_cell(row.get(c)) for c in columns] for row in rows]}


def _cell(value: Any) -> str | float:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool) and np.isfinite(value):
        return value if isinstance(value, int) else float(f"{value:.4g}")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _MAX_CELL_LENGTH)


def _score_rows(results: Sequence[Result], summary: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    scores, intervals = summary["metrics_by_corpus"], summary["intervals_by_corpus"]
    groups = [
        (corpus, [results[position] for position in positions], scores[corpus], intervals[corpus])
        for corpus, positions in positions_by_corpus(results).items()
    ]
    if len(groups) > 1:
        groups.insert(0, ("all corpora", list(results), summary["metrics"], summary["intervals"]))
    for corpus, members, metrics, bounds in groups:
        inputs = count_units(members)
        for metric, score in metrics.items():
            row = {"corpus": corpus, "inputs": inputs, "metric": metric, "score": score}
            row["95% from"], row["95% to"] = bounds[metric] or (None, None)
            if signature := summary["signatures"].get(metric):
                row["signature"] = signature
            yield row


def _class_row(row: dict[str, Any]) -> dict[str, Any]:
    """Leave the scores of a class without test rows empty, because zeros would mislead."""
    if not row["support"]:
        return row | dict.fromkeys(("precision", "recall", "f1")) | {"note": "never tested"}
    return row | {"note": "" if row["predicted"] else "never predicted"}


def _mistake_row(mistake: Mistake) -> dict[str, Any]:
    result, location, fields = mistake
    row = {
        name: with_brackets(str(value), marks) if marks else value for name, value, marks in fields
    }
    hidden = {*row, TARGET_IDS, SEARCHED, CUT_DOCUMENTS}
    row |= {name: value for name, value in result.measures.items() if name not in hidden}
    row |= {"corpus": result.corpus, "file": location.file, location.unit: location.line}
    return row if location.id is None else {**row, "id": location.id}
