"""A model's scores beside those of its rival, the baseline and the trivial answer."""

from collections.abc import Mapping
from typing import Any

from corpusmill.evaluation.run_caveats import distinct_baseline
from corpusmill.evaluation.search_choice import candidates_note
from corpusmill.report.content import Table, counted

Rival = tuple[str, Mapping[str, Any]]
"""A name, and the content of that model's metrics.json."""


def score_table(outcome: Mapping[str, Any], rival: Rival | None) -> Table:
    """One row a metric, because five translation metrics would not fit a terminal as columns."""
    floor = outcome["floor"] and ("trivial", outcome["floor"])
    baseline = (learnt := distinct_baseline(outcome)) and ("baseline", learnt)
    fusion = None
    if outcome.get("fusion"):
        baseline, fusion = ("BM25", outcome["baseline"]), ("fusion", outcome["fusion"])
    models = [model for model in (floor, baseline, rival, ("new", outcome), fusion) if model]

    def find(scores: Mapping[str, Any], kind: str, corpus: str | None, metric: str) -> Any:
        return (scores[f"{kind}_by_corpus"].get(corpus, {}) if corpus else scores[kind]).get(metric)

    def cells(corpus: str | None, metric: str) -> list[str]:
        found = (find(scores, "metrics", corpus, metric) for _, scores in models)
        spread = find(outcome, "intervals", corpus, metric)
        return [
            *("" if score is None else score_cell(score) for score in found),
            " to ".join(map(score_cell, spread)) if spread else "too few inputs",
        ]

    corpora: list[str | None] = list(outcome["metrics_by_corpus"])
    if len(corpora) > 1:
        corpora.append(None)
    rows = [
        [corpus or "all", metric, *cells(corpus, metric)]
        for corpus in corpora
        for metric in outcome["metrics"]
        if find(outcome, "metrics", corpus, metric) is not None
    ]
    headers = ["Test set", "Metric", *(name for name, _ in models), "95% interval"]
    return Table("", headers, rows, figures=range(2, len(headers)))


def score_notes(outcome: Mapping[str, Any], rival: Rival | None) -> list[str]:
    """What a reader of the table must know about the other models."""
    notes = []
    if floor := outcome["floor"]:
        notes.append(f"The trivial answer is {floor['name']}.")
    if outcome.get("fusion"):
        notes.append("The fusion merges the new model's ranking with BM25's.")
        if limit := candidates_note(outcome["metrics"]):
            notes.append(limit)
    elif baseline := distinct_baseline(outcome):
        rows = baseline.get("training_rows")
        learnt_from = f", from {counted(rows, 'training row')}" if rows else ""
        notes.append(f"The baseline is {baseline['name']}{learnt_from}.")
    if rival and (seen := rival[1]["test_rows"]["trained_on"]):
        rows = counted(seen, "test row")
        notes.append(f"The {rival[0]} trained on {rows}, which its scores and the gate leave out.")
    return notes


def score_cell(score: float) -> str:
    return f"{score:.3f}" if abs(score) < 10 else f"{score:.1f}"
