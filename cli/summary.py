"""What a run prints at its end: the data, the steps, the scores and where to look next."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from corpusmill.card import Card
from corpusmill.cli.report import report_view
from corpusmill.cli.tables import score_cell, state_cell, table
from corpusmill.cli.terminal import printable, results
from corpusmill.flows.outcome import Finished
from corpusmill.loopback import running_stack
from corpusmill.recipe import Recipe
from corpusmill.report import DataReport
from corpusmill.store import Store
from corpusmill.urls import redact


def show_run(finished: Finished, output: Path | None = None) -> None:
    outcome, rival = finished.outcome, finished.outcome["rival"]
    show_data(finished)
    show_steps(outcome)
    if outcome["metrics"]:
        results.print(scores_table(outcome, rival and (rival["name"], rival)), "")
    show_next(finished.job.recipe, outcome, output)


def show_data(finished: Finished) -> None:
    data, vocab, tokenizer = map(finished.artifact, ("transform", "vocab", "tokenizer"))
    if data:
        results.print(report_view(DataReport(finished.job, data, vocab, tokenizer)), "")


def show_steps(outcome: Mapping[str, Any]) -> None:
    rows = ([s["name"], state_cell(s["state"]), f"{s['seconds']:.1f}"] for s in outcome["steps"])
    results.print(table(["Step", "State", "Seconds"], rows, numbers_from=2), "")


def scores_table(ours: Mapping[str, Any], rival: tuple[str, Mapping[str, Any]] | None) -> Table:
    """A row for each metric: as columns, a translator's five would not fit a terminal."""
    models = [rival, ("new", ours)] if rival else [("Score", ours)]

    def cells(corpus: str | None, metric: str) -> list[str]:
        found = (
            (scores["metrics_by_corpus"].get(corpus, {}) if corpus else scores["metrics"]).get(
                metric
            )
            for _, scores in models
        )
        return ["" if v is None else score_cell(v) for v in found]

    corpora: list[str | None] = list(ours["metrics_by_corpus"])
    if len(corpora) > 1:
        corpora.append(None)
    rows = [[c or "all", m, *cells(c, m)] for c in corpora for m in ours["metrics"]]
    return table(["Test set", "Metric", *(name for name, _ in models)], rows, numbers_from=2)


def show_next(recipe: Recipe, outcome: Mapping[str, Any], output: Path | None = None) -> None:
    from corpusmill.tracking.connection import mlflow_page, own_uri, tracking_uri
    from corpusmill.tracking.registry import ModelRegistry

    alias, version = f"{recipe.name}@{recipe.promote.alias}", outcome["version"]
    holder = version and ModelRegistry(recipe.name, Store.from_environment()).holder(
        recipe.promote.alias
    )
    is_live = holder and holder.number == version
    if outcome["promoted"]:
        _line(f"Version {version} is now {alias}. ", outcome["reason"], "bold green")
    elif version and not is_live:
        _line(f"Version {version} is registered, but not promoted. ", outcome["reason"], "bold")
    else:
        _line("", outcome["reason"], "")
    results.print()
    if model := outcome["model"]:
        card = Card.read(Path(model))
        which = ["--corpus", next(iter(card.corpora))] if card.corpora_differ else []
        words = ["corpusmill", "predict", alias if is_live else str(output or model)]
        _line("Model    ", str(output or model))
        _line("Try it   ", shlex.join(words + which))
    elif product := output or outcome["steps"][-1]["path"]:
        _line("Result   ", str(product))
    stack, uri = running_stack(), redact(tracking_uri())
    served = redact(os.environ.get("PREFECT_API_URL", "")).removesuffix("/api")
    pages = {
        "MLflow   ": mlflow_page(recipe.name, outcome["mlflow_run_id"]),
        "Prefect  ": os.environ.get("PREFECT_UI_URL") or served or (stack and stack.prefect),
    }
    for label, page in pages.items():
        if page:
            _line(label, page)
    if uri != own_uri() and not pages["MLflow   "]:
        _line("MLflow   ", uri)
    if not any(pages.values()):
        _line("Browse   ", "corpusmill up")


def _line(label: str, text: str, style: str = "bold") -> None:
    # Not wrapped, so that a command can be copied whole.
    results.print(Text.assemble((label, style), printable(text)), soft_wrap=True)
