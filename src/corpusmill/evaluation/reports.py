"""The tables and the plot that people read. They are made once, and then only copied."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.evaluation.confusion import draw_confusions
from corpusmill.evaluation.results import Result, count_units, positions_by_corpus
from corpusmill.evaluation.scores import class_table
from corpusmill.objectives import Objective
from corpusmill.objectives.common.unigram import TARGET_IDS
from corpusmill.report.content import shortened
from corpusmill.store import write_json

REPORTS = "reports"
# A browser loads the whole table at once. All rows, uncut, are in predictions.jsonl.
_WORST_ROWS = 1000
_MOST_CHARACTERS = 1000


def write_reports(
    objective: Objective, results: Sequence[Result], summary: Mapping[str, Any], folder: Path
) -> None:
    """`results` are those that were scored."""
    by_class = class_table(objective, results, summary["untested_classes"])
    cases = [result.case for result in results]
    order = np.argsort(-np.array(objective.error_scores(cases), float), kind="stable")
    tables = {
        "scores": _scores(results, summary),
        "worst": [_prediction(results[position]) for position in order[:_WORST_ROWS]],
        "classes": list(
            map(_class, sorted(by_class, key=lambda row: (not row["support"], row["f1"])))
        ),
    }
    for name, rows in tables.items():
        if rows:
            write_json(folder / REPORTS / f"{name}.json", as_table(rows))
    if confusions := objective.confusions(cases):
        draw_confusions(confusions, folder / REPORTS / "confusion.svg")


def as_table(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """In the form that MLflow shows as a table, which is pandas' "split"."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    return {"columns": columns, "data": [[_cell(row.get(c)) for c in columns] for row in rows]}


def _cell(value: Any) -> str | float:
    if value is None:
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool) and np.isfinite(value):
        return value if isinstance(value, int) else float(f"{value:.4g}")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _MOST_CHARACTERS)


def _scores(results: Sequence[Result], summary: Mapping[str, Any]) -> list[dict[str, Any]]:
    def rows(corpus: str, inputs: int, scores: Any, intervals: Any) -> Iterable[dict[str, Any]]:
        for metric, score in scores.items():
            low, high = intervals[metric] or (None, None)
            signature = summary["signatures"].get(metric)
            yield {
                **{"corpus": corpus, "inputs": inputs, "metric": metric, "score": score},
                **{"95% from": low, "95% to": high},
                **({"signature": signature} if signature else {}),
            }

    corpora = positions_by_corpus(results)
    parts = [("all corpora", count_units(results), summary["metrics"], summary["intervals"])]
    parts = parts if len(corpora) > 1 else []
    for name, positions in corpora.items():
        inputs = count_units([results[position] for position in positions])
        scores, intervals = summary["metrics_by_corpus"], summary["intervals_by_corpus"]
        parts.append((name, inputs, scores[name], intervals[name]))
    return [row for part in parts for row in rows(*part)]


def _class(row: dict[str, Any]) -> dict[str, Any]:
    """A class without test rows has no scores, which zeros would misstate."""
    if not row["support"]:
        return row | dict.fromkeys(("precision", "recall", "f1")) | {"note": "never tested"}
    return row | {"note": "" if row["predicted"] else "never predicted"}


def _prediction(result: Result) -> dict[str, Any]:
    row = {**result.input, "prediction": result.prediction, "reference": result.reference}
    hidden = {*row, TARGET_IDS}
    measures = {name: value for name, value in result.measures.items() if name not in hidden}
    return {**row, **measures, "corpus": result.corpus}
