"""Saves a run's report pages as files, so that they can be read without MLflow."""

from collections.abc import Iterator
from pathlib import Path

from corpusmill.evaluation.page import Decision
from corpusmill.flows.outcome import Finished
from corpusmill.report import DataReport
from corpusmill.steps.reports import evaluation_page
from corpusmill.tasks.execution import artifacts_of
from corpusmill.utils.environment import home


def save_pages(finished: Finished) -> list[Path]:
    """They replace the pages of the recipe's last run."""
    folder, saved = home() / "reports" / finished.job.recipe.name, []
    folder.mkdir(parents=True, exist_ok=True)
    for name, page in _pages(finished):
        (folder / name).write_text(page, encoding="utf-8")
        saved.append(folder / name)
    return saved


def _pages(finished: Finished) -> Iterator[tuple[str, str]]:
    job, outcome = finished.job, finished.outcome
    artifacts = artifacts_of(outcome["steps"])
    decision = None
    if outcome["outcome"]:
        decision = Decision(*(outcome[field] or "" for field in Decision._fields))
    if page := evaluation_page(job, artifacts, outcome, decision):
        yield "evaluation.html", page
    if data := artifacts.get("transform"):
        report = DataReport(job, data, artifacts.get("vocab"), artifacts.get("tokenizer"))
        yield "data.html", report.html()
