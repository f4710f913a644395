"""The evaluation page: the verdict, the scores, the classes and the worst predictions."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from corpusmill.evaluation.must_pass import failure_table, must_pass_summary
from corpusmill.evaluation.precision_plot import PrecisionPlot
from corpusmill.evaluation.run_caveats import distinct_baseline, run_caveats
from corpusmill.evaluation.search_choice import candidates_note
from corpusmill.evaluation.twin_note import twin_note
from corpusmill.objectives.common.explaining import PREDICTION, REFERENCE
from corpusmill.report.content import counted
from corpusmill.report.rendering import render

Summary = Mapping[str, Any]
"""The content of a metrics.json."""
_Model = tuple[str, str, Summary]
"""A column of scores: its title, a remark and its summary."""

_MAX_CORPORA = 50
_TITLES = {REFERENCE: "Expected", PREDICTION: "Predicted", "score": "Confidence", "chrf": "chrF"}
_TITLES |= {"ndcg_at_10": "nDCG@10"}


class Decision(NamedTuple):
    """What the register step decided."""

    outcome: str
    headline: str
    reason: str
    advice: str = ""


class Rival(NamedTuple):
    name: str
    """Either "base", or the alias that the rival held."""
    summary: Summary


class TwinInput(NamedTuple):
    texts: Sequence[str]
    """One for each part of the input, such as a question and its context."""
    file: str
    place: str


class TwinPair(NamedTuple):
    test: TwinInput
    train: TwinInput


class _Score(NamedTuple):
    value: float | None
    interval: Sequence[float] | None


class _ScoreRow(NamedTuple):
    corpus: str | None
    metric: str
    scores: list[_Score]
    """One for each model."""


class _Column(NamedTuple):
    name: str
    title: str
    weight: float
    """Its share of the table's width, relative to the others. It is 0 for a column of numbers."""


def as_page(
    name: str,
    summary: Summary,
    findings: Mapping[str, Any],
    *,
    metric: str | None = None,
    lower_is_better: Sequence[str] = (),
    floor: Summary | None = None,
    rival: Rival | None = None,
    decision: Decision | None = None,
    twin_pairs: Sequence[TwinPair] = (),
) -> str:
    """One page that needs no script and no other file. `metric` is the recipe's, if it has one.

    `summary` may also have the `baseline`, `fusion`, `deploy`, `near_twins` and `must_pass` of a
    run.
    `lower_is_better` names such metrics of the recipe's own.
    """
    metric = metric or findings["deciding_metric"]
    models = [("This model", "", summary)]
    if rival and rival.summary["metrics"]:
        which = "the untuned base" if rival.name == "base" else f"the {rival.name} before this run"
        models.append(("Rival", which, rival.summary))
    if baseline := distinct_baseline(summary):
        models.append(("Baseline", baseline["name"], baseline))
    if fusion := summary.get("fusion"):
        models.append(("Fusion", "this model and BM25", fusion))
    if floor:
        models.append(("Floor", floor["name"], floor))
    metrics = sorted(summary["metrics"], key=lambda each: each != metric)
    corpora, must_pass = list(summary["metrics_by_corpus"]), summary.get("must_pass")

    twins = summary.get("near_twins")
    twin_models = [("All test rows", "", summary)]
    if twins and twins["metrics"]:
        twin_models.append(("Without them", counted(twins["rows_left"], "row"), twins))

    def score_rows(corpora: Sequence[str | None], models: Sequence[_Model]) -> list[_ScoreRow]:
        rows = (
            _ScoreRow(corpus, each, [_score(scores, corpus, each) for *_, scores in models])
            for each in metrics
            for corpus in corpora
        )
        return [row for row in rows if row.scores[0].value is not None]

    examples, curves = findings["examples"], findings.get("precision_curves")
    return render(
        "evaluation.html",
        name=name,
        decision=decision,
        metric=metric,
        models=[(title, note) for title, note, _ in models],
        overall=score_rows([None], models),
        by_corpus=score_rows(corpora[:_MAX_CORPORA], models) if len(corpora) > 1 else [],
        corpus_count=len(corpora),
        max_corpora=_MAX_CORPORA,
        rows=summary["test_rows"],
        deploy=summary.get("deploy"),
        candidates_note=candidates_note(summary["metrics"]),
        twin_note=twin_note(twins, summary["metrics"]),
        twin_models=[(title, note) for title, note, _ in twin_models],
        twin_scores=score_rows([None], twin_models) if len(twin_models) > 1 else [],
        twin_pairs=twin_pairs,
        caveats=[*run_caveats(summary), *_rival_caveats(summary, rival)],
        lower_is_better=[*findings["lower_is_better"], *lower_is_better],
        must_pass=must_pass and (must_pass_summary(must_pass), failure_table(must_pass)),
        findings=findings,
        plot=PrecisionPlot(curves) if curves else None,
        columns=_columns(examples),
        folder=_common_folder([example["file"] for example in examples]),
    )


def _score(summary: Summary, corpus: str | None, metric: str) -> _Score:
    def find(kind: str) -> Any:
        if corpus is None:
            return summary.get(kind, {}).get(metric)
        return summary.get(f"{kind}_by_corpus", {}).get(corpus, {}).get(metric)

    return _Score(find("metrics"), find("intervals"))


def _rival_caveats(summary: Summary, rival: Rival | None) -> Iterator[str]:
    if rival is None:
        return
    if seen := rival.summary["test_rows"]["trained_on"]:
        rows = counted(seen, "test row")
        yield f"The rival trained on {rows}, which its scores and the verdict leave out."
    elif not rival.summary["metrics"]:
        yield "The rival has no scores: it has other corpora or another kind of label."
    elif summary["metrics_by_corpus"].keys() - rival.summary["metrics_by_corpus"].keys():
        yield "The rival cannot answer every corpus, so compare the scores by corpus."


def _columns(examples: Sequence[Mapping[str, Any]]) -> list[_Column]:
    """A column for each field. One with longer texts is wider."""
    lengths: dict[str, list[int]] = {}
    for example in examples:
        for name, value in example["fields"].items():
            texts = lengths.setdefault(name, [])
            if isinstance(value, list):
                texts.append(sum(len(piece["text"]) for piece in value))
    columns = [
        _Column(
            name,
            _TITLES.get(name, name.replace("_", " ").capitalize()),
            math.sqrt(max(20, sum(texts) / len(texts))) if texts else 0,
        )
        for name, texts in lengths.items()
    ]
    # The inputs come first, then the reference and the prediction, and then the scores.
    places = {REFERENCE: 1, PREDICTION: 2}
    return sorted(columns, key=lambda column: places.get(column.name, 0 if column.weight else 3))


def _common_folder(files: Sequence[str]) -> str:
    """The folder that all files are in, with its last slash. The page names it only once."""
    # Line-aligned files have one name, as in "a.en + a.de".
    names = [name for file in files for name in file.split(" + ")]
    folder, slash, _ = os.path.commonprefix(names).rpartition("/")  # noqa: RUF071
    return folder + slash if folder else ""
