"""The metrics over a model's results, with their bootstrap intervals."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from corpusmill.data.units import MIN_UNITS
from corpusmill.evaluation.custom_metrics import NO_METRICS, CustomMetrics
from corpusmill.evaluation.results import (
    Result,
    count_twins,
    count_units,
    positions_by_corpus,
    scored,
    units_of,
)
from corpusmill.objectives import Objective
from corpusmill.objectives.common.class_metrics import class_row
from corpusmill.objectives.common.retrieval import CUT_DOCUMENTS, SEARCHED
from corpusmill.objectives.common.scoring import AbsoluteSum, Scorer
from corpusmill.report.content import counted, first_few, shortened, visible

METRICS = "metrics.json"
RESAMPLES = 1000
# A user's metric may call scikit-learn, which takes a tenth of a second for 10,000 rows. So it gets
# fewer resamples once these would hold more than this many rows in all.
_MAX_CUSTOM_ROWS, _MIN_CUSTOM_RESAMPLES = 2_000_000, 200


def scorer_of(
    objective: Objective, metric: str, results: Sequence[Result], custom: CustomMetrics = NO_METRICS
) -> Scorer:
    cases = [result.case for result in results]
    return custom[metric].scorer(cases) if metric in custom else objective.scorer(metric, cases)


def sign_of(objective: Objective, metric: str, custom: CustomMetrics = NO_METRICS) -> int:
    """-1 if a lower score is better, else 1."""
    if metric in custom:
        return -1 if custom[metric].lower_is_better else 1
    return -1 if metric in objective.lower_is_better else 1


def resamples(units: np.ndarray, *, is_custom: bool = False) -> Iterator[np.ndarray]:
    """Yield the row positions of each bootstrap sample. A unit's rows are drawn together.

    The seed is fixed, so that equal results give identical files and verdicts.
    """
    distinct, unit_of_row = np.unique(units, return_inverse=True)
    random, positions = np.random.default_rng(0), np.arange(len(units))
    count = RESAMPLES
    if is_custom:
        count = min(RESAMPLES, max(_MIN_CUSTOM_RESAMPLES, _MAX_CUSTOM_ROWS // len(units)))
    for _ in range(count):
        drawn = random.integers(len(distinct), size=len(distinct))
        yield np.repeat(positions, np.bincount(drawn, minlength=len(distinct))[unit_of_row])


def interval(
    score: Scorer, units: np.ndarray, positions: np.ndarray, *, is_custom: bool = False
) -> list[float] | None:
    """The 95% bootstrap interval of the results at `positions`."""
    if len(np.unique(units[positions])) < MIN_UNITS:
        return None
    samples = resamples(units[positions], is_custom=is_custom)
    if isinstance(score, AbsoluteSum):
        return score.interval(positions, (positions[sample] for sample in samples))
    scores = [score(positions[sample]) for sample in samples]
    if np.isnan(scores).all():
        return None
    return [float(end) for end in np.nanquantile(scores, [0.025, 0.975], method="nearest")]


def summarise(
    objective: Objective,
    results: Sequence[Result],
    *,
    classes: Sequence[str] = (),
    overlap_allowed: bool = False,
) -> dict[str, Any]:
    """The content of metrics.json. `classes` are those that the model can predict."""
    kept = scored(results, overlap_allowed=overlap_allowed)
    cases = [result.case for result in kept]
    metrics = objective.reported_metrics() if kept else ()
    by_class = class_table(objective, kept, classes)
    tested = [row for row in by_class if row["support"]]
    return {
        **_measure({metric: objective.scorer(metric, cases) for metric in metrics}, kept),
        "signatures": objective.signatures(cases) if kept else {},
        "test_rows": _count_rows(results, kept),
        "untested_classes": [row["class"] for row in by_class if not row["support"]],
        "unpredicted_classes": [row["class"] for row in tested if not row["predicted"]],
    }


def with_custom_metrics(
    summary: Mapping[str, Any], kept: Sequence[Result], custom: CustomMetrics
) -> dict[str, Any]:
    """Add to a summary the user's own metrics on `kept`, the results that it scored."""
    cases, extended = [result.case for result in kept], dict(summary)
    if not cases:
        return extended
    scorers = {name: metric.scorer(cases) for name, metric in custom.items()}
    added = _measure(scorers, kept, is_custom=True)
    for kind in ("metrics", "intervals"):
        by_corpus = f"{kind}_by_corpus"
        extended[kind] = summary[kind] | added[kind]
        extended[by_corpus] = {c: summary[by_corpus][c] | s for c, s in added[by_corpus].items()}
    return extended


def point_scores(
    objective: Objective, kept: Sequence[Result], custom: CustomMetrics
) -> dict[str, Any]:
    """`metrics` and `metrics_by_corpus` alone, which need no bootstrap."""
    metrics = [*objective.reported_metrics(), *custom]
    return _points({metric: scorer_of(objective, metric, kept, custom) for metric in metrics}, kept)


def overall_scores(
    objective: Objective, kept: Sequence[Result], custom: CustomMetrics
) -> dict[str, Any]:
    """`metrics` and `intervals` alone, which need no bootstrap for each corpus."""
    metrics, intervals = {}, {}
    units, everything = units_of(kept), np.arange(len(kept))
    for metric in (*objective.reported_metrics(), *custom):
        score = scorer_of(objective, metric, kept, custom)
        if not np.isnan(value := score(everything)):
            metrics[metric] = value
            intervals[metric] = interval(score, units, everything, is_custom=metric in custom)
    return {"metrics": metrics, "intervals": intervals}


def _points(scorers: Mapping[str, Scorer], kept: Sequence[Result]) -> dict[str, Any]:
    def scores_at(positions: np.ndarray) -> dict[str, float]:
        # A metric is NaN on rows that it does not apply to, as exact_match is on plain text.
        scores = {metric: score(positions) for metric, score in scorers.items()}
        return {metric: score for metric, score in scores.items() if not np.isnan(score)}

    overall, corpora = scores_at(np.arange(len(kept))), positions_by_corpus(kept)
    by_corpus = {c: scores_at(at) if len(corpora) > 1 else overall for c, at in corpora.items()}
    return {"metrics": overall, "metrics_by_corpus": by_corpus}


def _measure(
    scorers: Mapping[str, Scorer], kept: Sequence[Result], *, is_custom: bool = False
) -> dict[str, Any]:
    """The scores and their intervals, overall and by corpus."""
    points, units, corpora = _points(scorers, kept), units_of(kept), positions_by_corpus(kept)

    def intervals_at(positions: np.ndarray, metrics: Iterable[str]) -> dict[str, Any]:
        return {m: interval(scorers[m], units, positions, is_custom=is_custom) for m in metrics}

    overall = intervals_at(np.arange(len(kept)), points["metrics"])
    by_corpus = {
        corpus: intervals_at(corpora[corpus], scores) if len(corpora) > 1 else overall
        for corpus, scores in points["metrics_by_corpus"].items()
    }
    return {**points, "intervals": overall, "intervals_by_corpus": by_corpus}


def class_table(
    objective: Objective, results: Sequence[Result], classes: Sequence[str]
) -> list[dict[str, Any]]:
    """A row for every class of the model and of the test rows."""
    if not results:
        return []
    rows = objective.class_scores([result.case for result in results])
    present = {row["class"] for row in rows}
    return rows + [class_row(name, 0, 0, 0) for name in classes if name not in present]


def _count_rows(results: Sequence[Result], kept: Sequence[Result]) -> dict[str, int]:
    trained_on = sum(result.trained_on for result in results)
    on_training_rows = any(result.trained_on for result in kept)
    return {
        "scored": len(kept),
        "inputs": count_units(kept),
        "near_twins": count_twins(kept),
        "trained_on": trained_on,
        "copies": len(results) - len(kept) - (0 if on_training_rows else trained_on),
        "scored_though_trained_on": len(kept) if on_training_rows else 0,
        "truncated": sum(bool(result.measures.get("truncated")) for result in kept),
        **_count_documents(kept),
    }


def _count_documents(kept: Sequence[Result]) -> dict[str, int]:
    """For a search task: the documents of all collections, and those that were cut."""
    by_corpus = {r.corpus: r.measures for r in kept if CUT_DOCUMENTS in r.measures}
    names = (SEARCHED, CUT_DOCUMENTS) if by_corpus else ()
    return {name: sum(measures[name] for measures in by_corpus.values()) for name in names}


def caveats(summary: Mapping[str, Any]) -> Iterator[str]:
    """Warnings about rows that were left out or cut, and classes never tested or predicted."""
    rows = summary["test_rows"]
    if rows["scored_though_trained_on"]:
        yield "The model trained on every test row, so its scores say nothing about new rows."
    elif rows["trained_on"]:
        seen = counted(rows["trained_on"], "test row")
        yield f"The scores leave out {seen} that the model trained on."
    if rows["copies"]:
        copies = counted(rows["copies"], "repeated row")
        yield f"The scores count equal test rows once, which leaves out {copies}."
    if rows["truncated"]:
        yield (
            f"The input or the output was cut at the token limit in {rows['truncated']:,} of "
            f"{counted(rows['scored'], 'scored row')}."
        )
    if rows.get(CUT_DOCUMENTS):
        yield (
            f"The model read only the beginning of {rows[CUT_DOCUMENTS]:,} of "
            f"{counted(rows[SEARCHED], 'document')}, which are longer than its token limit."
        )
    for key, what in (("untested_classes", "tested"), ("unpredicted_classes", "predicted")):
        if names := [f"'{visible(shortened(name, 60))}'" for name in summary[key]]:
            yield f"Classes that were never {what}: {first_few(names)}."
