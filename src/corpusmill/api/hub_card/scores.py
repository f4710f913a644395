"""The test scores that a card shows: those of a run, or those kept for a registered version."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from corpusmill.api.history.models import NamedModel
from corpusmill.tracking.connection import mlflow_failures

ALL_CORPORA = "all corpora"


class Score(NamedTuple):
    corpus: str
    metric: str
    value: float
    interval: tuple[float, float] | None = None
    signature: str = ""
    """sacreBLEU's settings, which someone needs to reproduce the score."""


def scores_of_run(outcome: Mapping[str, Any]) -> list[Score]:
    by_corpus = outcome["metrics_by_corpus"]
    groups = [(name, by_corpus[name], outcome["intervals_by_corpus"][name]) for name in by_corpus]
    if len(groups) > 1:
        groups.insert(0, (ALL_CORPORA, outcome["metrics"], outcome["intervals"]))
    return [
        _score(corpus, metric, value, intervals[metric], outcome["signatures"].get(metric))
        for corpus, metrics, intervals in groups
        for metric, value in metrics.items()
        if _is_number(value)
    ]


def scores_of_version(model: NamedModel) -> list[Score]:
    """The intervals are in the run that registered it. Without that run, only the scores are."""
    from corpusmill.tracking.version_run import published_scores

    assert model.version is not None
    recorded = [
        _score(ALL_CORPORA, metric, value, None, None)
        for metric, value in (model.card.get("scores") or {}).items()
        if _is_number(value)
    ]
    with mlflow_failures():
        rows = [row for row in published_scores(model.version) if _is_number(row["score"])]
    published = [
        _score(
            row["corpus"],
            row["metric"],
            row["score"],
            (row["95% from"], row["95% to"]),
            row.get("signature"),
        )
        for row in rows
    ]
    # In the first release, a retried run could replace its reports with those of another model.
    overall = {s.metric: s.value for s in published if s.corpus == published[0].corpus}
    is_same_model = overall == {score.metric: score.value for score in recorded}
    return published if is_same_model else recorded


def _score(corpus: str, metric: str, value: float, ends: Any, signature: str | None) -> Score:
    has_interval = ends and all(map(_is_number, ends))
    interval = (_rounded(ends[0]), _rounded(ends[1])) if has_interval else None
    return Score(corpus, metric, _rounded(value), interval, signature or "")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _rounded(value: float) -> float:
    """To the four digits of MLflow's table, so that a run and its version get the same card."""
    return float(f"{value:.4g}")
