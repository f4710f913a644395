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
from corpusmill.cli.tables import state_cell, table
from corpusmill.cli.terminal import printable, results
from corpusmill.flows.embedded import prefect_home
from corpusmill.recipe import Recipe
from corpusmill.redaction import redact
from corpusmill.report import DataReport
from corpusmill.steps.job import Job
from corpusmill.store import Artifact


def show_run(recipe: Recipe, outcome: Mapping[str, Any], output: Path | None = None) -> None:
    show_data(recipe, outcome)
    show_steps(outcome)
    rival = outcome["rival"]
    if outcome["metrics"]:
        results.print(scores_table(outcome, rival and (rival["name"], rival)), "")
    show_next(recipe, outcome, output)


def artifact_of(outcome: Mapping[str, Any], name: str) -> Artifact | None:
    paths = (step["path"] for step in outcome["steps"] if step["name"] == name)
    return next((Artifact.open(Path(path)) for path in paths), None)


def show_data(recipe: Recipe, outcome: Mapping[str, Any]) -> None:
    if data := artifact_of(outcome, "transform"):
        later = artifact_of(outcome, "vocab"), artifact_of(outcome, "tokenizer")
        report = DataReport(Job.resolve(recipe, with_base=False), data, *later)
        results.print(report_view(report), "")


def show_steps(outcome: Mapping[str, Any]) -> None:
    rows = ([s["name"], state_cell(s["state"]), f"{s['seconds']:.1f}"] for s in outcome["steps"])
    results.print(table(["Step", "State", "Seconds"], rows, numbers_from=2), "")


def scores_table(ours: Mapping[str, Any], rival: tuple[str, Mapping[str, Any]] | None) -> Table:
    models = [rival, ("new", ours)] if rival else [("", ours)]
    columns = [(metric, *model) for metric in ours["metrics"] for model in models]

    def cells(corpus: str | None) -> list[str]:
        found = (
            (scores["metrics_by_corpus"].get(corpus, {}) if corpus else scores["metrics"]).get(name)
            for name, _, scores in columns
        )
        return ["" if v is None else f"{v:.3f}" if abs(v) <= 1 else f"{v:.1f}" for v in found]

    corpora = list(ours["metrics_by_corpus"])
    rows = [[corpus, *cells(corpus)] for corpus in corpora]
    if len(corpora) > 1:
        rows.append(["all", *cells(None)])
    headers = [f"{metric} {name}".strip() for metric, name, _ in columns]
    return table(["Test set", *headers], rows, numbers_from=1)


def show_next(recipe: Recipe, outcome: Mapping[str, Any], output: Path | None = None) -> None:
    from corpusmill.tracking.connection import tracking_uri

    alias = f"{recipe.name}@{recipe.promote.alias}"
    if outcome["promoted"]:
        _line(f"Version {outcome['version']} is now {alias}. ", outcome["reason"], "bold green")
    elif outcome["version"]:
        _line("The alias has not moved. ", outcome["reason"], "bold")
    else:
        _line("", outcome["reason"], "")
    results.print()
    if model := outcome["model"]:
        corpora = Card.read(Path(model)).corpora
        first = next(iter(corpora))
        differ = any(card != corpora[first] for card in corpora.values())
        words = ["corpusmill", "predict", alias if outcome["promoted"] else str(output or model)]
        _line("Model    ", str(output or model))
        _line("Try it   ", shlex.join(words + ["--corpus", first] * differ))
    elif product := output or outcome["steps"][-1]["path"]:
        _line("Result   ", str(product))
    uri = redact(tracking_uri())
    viewer = shlex.join(["mlflow", "ui", "--backend-store-uri", uri])
    _line("MLflow   ", uri if uri.startswith("http") else f"MLFLOW_DISABLE_TELEMETRY=true {viewer}")
    own = f"PREFECT_HOME={shlex.quote(str(prefect_home()))} PREFECT_SERVER_ANALYTICS_ENABLED=false"
    served = redact(os.environ.get("PREFECT_API_URL", "")).removesuffix("/api")
    _line("Prefect  ", served or f"{own} prefect server start")


def _line(label: str, text: str, style: str = "bold") -> None:
    # Not wrapped, so that a command can be copied whole.
    results.print(Text.assemble((label, style), printable(text)), soft_wrap=True)
