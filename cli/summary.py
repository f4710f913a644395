"""What a run prints at its end: the data, the steps, the scores and where to look next."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.text import Text

from corpusmill.cli.pages import save_pages
from corpusmill.cli.report import report_view
from corpusmill.cli.tables import state_cell, table
from corpusmill.cli.terminal import printable, results
from corpusmill.evaluation.formats.summary import format_table, not_shipped_warning
from corpusmill.evaluation.must_pass import failure_table
from corpusmill.evaluation.run_caveats import run_caveats
from corpusmill.evaluation.score_table import Rival, score_notes, score_table
from corpusmill.evaluation.twin_note import twin_note
from corpusmill.flows.outcome import Finished, products
from corpusmill.inference.export_config import ExportConfig
from corpusmill.report import DataReport
from corpusmill.store import Store
from corpusmill.utils.loopback import running_stack
from corpusmill.utils.urls import redact


def show_run(finished: Finished, output: Path | None = None) -> None:
    outcome, rival = finished.outcome, finished.outcome["rival"]
    show_data_and_steps(finished)
    if outcome["metrics"]:
        show_scores(outcome, rival and (rival["name"], rival))
    if outcome["must_pass"] and outcome["must_pass"]["failures"]:
        failures = failure_table(outcome["must_pass"])
        _line(f"{printable(failures.title)}:", "")
        results.print(table(failures.headers, ([str(c) for c in row] for row in failures.rows)), "")
    show_formats(outcome)
    show_next(finished, output)


def show_data_and_steps(finished: Finished) -> None:
    data, vocab, tokenizer = map(finished.artifact, ("transform", "vocab", "tokenizer"))
    if data:
        results.print(report_view(DataReport(finished.job, data, vocab, tokenizer)), "")
    steps = finished.outcome["steps"]
    rows = ([s["name"], state_cell(s["state"]), f"{s['seconds']:.1f}"] for s in steps)
    results.print(table(["Step", "State", "Seconds"], rows, numbers_from=2), "")


def show_scores(outcome: Mapping[str, Any], rival: Rival | None) -> None:
    scores = score_table(outcome, rival)
    rows = ([str(cell) for cell in row] for row in scores.rows)
    shown = table(scores.headers, rows, numbers_from=scores.figures.start)
    # With four models in 80 columns, a name such as calibration_error would be split in two.
    shown.collapse_padding = shown.columns[1].no_wrap = True
    results.print(shown, "")
    if note := twin_note(outcome.get("near_twins"), outcome["metrics"]):
        results.print(Text(printable(note)), end="\n\n")
    # The warnings about formats stand below their own table.
    if notes := [*score_notes(outcome, rival), *run_caveats({**outcome, "exports": []})]:
        results.print(Text(printable(" ".join(notes))), end="\n\n")
    if deploy := outcome.get("deploy"):
        results.print(Text(printable(deploy["reason"]), "bold"), end="\n\n")


def show_formats(outcome: Mapping[str, Any]) -> None:
    if not outcome["exports"]:
        return
    formats = format_table(outcome)
    rows = ([str(cell) for cell in row] for row in formats.rows)
    results.print(table(formats.headers, rows, numbers_from=formats.figures.start), "")
    for record in outcome["exports"]:
        if not record["shipped"]:
            warning = printable(not_shipped_warning(record))
            results.print(Text.assemble(("Warning: ", "bold yellow"), warning), end="\n\n")


def show_next(finished: Finished, output: Path | None = None) -> None:
    from corpusmill.tracking.connection import local_database_uri, tracking_uri
    from corpusmill.tracking.experiments import mlflow_page

    recipe, outcome = finished.job.recipe, finished.outcome
    alias, version = f"{recipe.name}@{recipe.promote.alias}", outcome["version"]
    is_live = version and _live_version(finished) == version
    if outcome["promoted"]:
        _line(f"Version {version} is now {alias}. ", outcome["reason"], "bold green")
    elif version and not is_live:
        _line(f"Version {version} is registered, but not promoted. ", outcome["reason"], "bold")
    else:
        _line("", outcome["reason"], "")
    if outcome["advice"]:
        _line("", outcome["advice"], "")
    if output and (note := not_promoted_note(finished, output)):
        _line("Warning: ", note, "bold yellow")
    results.print()
    _show_product(outcome, output, alias if is_live else None)
    for file in save_pages(finished):
        _line("Report   ", file.as_uri())
    stack, uri = running_stack(), redact(tracking_uri())
    served = redact(os.environ.get("PREFECT_API_URL", "")).removesuffix("/api")
    pages = {
        "MLflow   ": mlflow_page(recipe.name, outcome["mlflow_run_id"]),
        "Prefect  ": os.environ.get("PREFECT_UI_URL") or served or (stack and stack.prefect),
    }
    for label, page in pages.items():
        if page:
            _line(label, page)
    if uri != local_database_uri() and not pages["MLflow   "]:
        _line("MLflow   ", uri)
    if not any(pages.values()):
        _line("Browse   ", "corpusmill up")


def not_promoted_note(finished: Finished, output: Path) -> str | None:
    """What to say if `--output` holds a model that the gate has not let through."""
    recipe, outcome = finished.job.recipe, finished.outcome
    if not outcome["model"]:
        return None
    if not (version := outcome["version"]):
        return f"The model in {output} was not promoted: the run ended before the gate."
    if (live := _live_version(finished)) == version:
        return None
    note = f"The model in {output} is version {version}, which was not promoted."
    if live is None:
        return note
    command = ["corpusmill", "export", f"{recipe.name}@{recipe.promote.alias}", str(output)]
    return f"{note} `{shlex.join(command)}` replaces it with version {live}, which is live."


def _live_version(finished: Finished) -> int | None:
    from corpusmill.tracking.registry import ModelRegistry

    recipe = finished.job.recipe
    holder = ModelRegistry(recipe.name, Store.from_environment()).holder(recipe.promote.alias)
    return holder.number if holder else None


def _show_product(outcome: Mapping[str, Any], output: Path | None, live_alias: str | None) -> None:
    model, folder = outcome["model"], output
    if folder is None and products(outcome)[-1].is_local:
        folder = Path(model or outcome["steps"][-1]["path"])
    place = str(folder or "in S3. `run --output DIR` downloads it.")
    _line("Model    " if model else "Result   ", place)
    if model and (name := live_alias or folder):
        config = ExportConfig.read(Path(model))
        which = ["--corpus", next(iter(config.corpora))] if config.corpora_differ else []
        _line("Try it   ", shlex.join(["corpusmill", "predict", str(name), *which]))


def _line(label: str, text: str, style: str = "bold") -> None:
    # Not wrapped, so that a command can be copied whole.
    results.print(Text.assemble((label, style), printable(text)), soft_wrap=True)
