"""The summary artifact of a run: what happened, and where to read on.

Prefect's card for an artifact shows only its description, so that has the outcome and the link.
"""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prefect.runtime import flow_run

from corpusmill.evaluation.formats.summary import format_table
from corpusmill.evaluation.must_pass import must_pass_summary
from corpusmill.evaluation.score_table import score_cell, score_notes, score_table
from corpusmill.evaluation.twin_note import twin_note
from corpusmill.recipe.job import Job
from corpusmill.report.content import Cell, Table, counted, shortened, visible
from corpusmill.report.rendering import escaped, table_lines
from corpusmill.steps.data_changes import DataChanges, data_changes
from corpusmill.store import Artifact
from corpusmill.tasks.artifacts import attach
from corpusmill.tasks.execution import artifacts_of, cause_of, never_failing
from corpusmill.tracking.model_card import warm_start_of

_CARD_WIDTH = 38
_MAX_CARD_LENGTH = 600
_MAX_FILES = 20

_mlflow_links: dict[str | None, str] = {}
"""The Markdown link to each flow run's MLflow run, so that a failure needs no MLflow to show it."""


def show_mlflow_run(recipe_name: str, run_id: str, page: str | None) -> None:
    """Until the run ends, its summary is the link to its MLflow run."""
    # A card draws a link like any other text, so an arrow marks it.
    link = f"[MLflow run {run_id[:8]} ↗]({page})" if page else f"MLflow run {run_id}"
    _mlflow_links[flow_run.id] = link
    attach(recipe_name, "summary", link, link)


def show_outcome(job: Job, outcome: Mapping[str, Any]) -> None:
    """`outcome` is what `run --json` prints."""
    with never_failing("write the summary"):
        blocks, card = [escaped(outcome["reason"])], []
        if outcome["version"]:
            card.append(outcome["reason"])
        if outcome["advice"]:
            blocks.append(escaped(outcome["advice"]))
        if outcome["metrics"]:
            rival = outcome["rival"] and (outcome["rival"]["name"], outcome["rival"])
            notes = " ".join(score_notes(outcome, rival))
            blocks += ["## Scores", _markdown(score_table(outcome, rival)), escaped(notes)]
            if outcome["deploy"]:
                blocks.append(escaped(outcome["deploy"]["reason"]))
            if note := twin_note(outcome["near_twins"], outcome["metrics"]):
                blocks.append(escaped(note))
        if outcome["exports"]:
            blocks += ["## Formats", _markdown(format_table(outcome))]
        if must_pass := outcome["must_pass"]:
            blocks += ["## Must-pass rows", escaped(must_pass_summary(must_pass))]
        if outcome["rows"]:
            changes = data_changes(job, artifacts_of(outcome["steps"]))
            blocks += ["## Data", *_data_blocks(outcome["rows"], changes)]
        if outcome["model"] and job.recipe.train and job.recipe.train.warm_start:
            blocks += ["## Training", _start_of(artifacts_of(outcome["steps"])["finetune"])]
        if warnings := outcome["warnings"]:
            blocks += ["## Warnings", "\n".join(f"- {escaped(warning)}" for warning in warnings)]
            card.append(f"The summary has {counted(len(warnings), 'warning')}.")
        _show(job.recipe.name, outcome["headline"], blocks, card)


def show_failure(recipe_name: str, error: Exception) -> None:
    with never_failing("write the summary"):
        lines = [visible(line) for line in cause_of(error).split("\n")]
        # An indented block shows every character as it is.
        cause = textwrap.indent("\n".join(lines), "    ")
        _show(recipe_name, "The run failed", [cause], [" ".join(lines)])


def show_sweep(recipe_name: str, outcome: Mapping[str, Any]) -> None:
    """`outcome` is what `sweep --json` prints."""
    with never_failing("write the summary"):
        rows: list[list[Cell]] = []
        for variant in outcome["variants"]:
            score = "failed" if variant["error"] else score_cell(variant["score"])
            spread = " to ".join(map(score_cell, variant["interval"] or ()))
            rows.append([variant["rank"] or "", _settings(variant), score, spread])
        ranking = Table("", ["Rank", "Settings", outcome["metric"], "95% interval"], rows)
        blocks = [
            _markdown(ranking),
            "Nothing was registered. This scores the best on the test rows, for the gate:",
            f"    {visible(outcome['command'])}",
        ]
        _show(recipe_name, sweep_headline(outcome), blocks, [])


def sweep_headline(outcome: Mapping[str, Any]) -> str:
    best, count = outcome["variants"][0], len(outcome["variants"])
    score = f"validation {outcome['metric']} {best['score']:.4g}"
    return f"{score}: {_settings(best)} is the best of {count}"


def _settings(variant: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in variant["values"].items())


def _data_blocks(rows: Mapping[str, int], changes: DataChanges | None) -> Iterator[str]:
    splits = []
    for split, count in rows.items():
        gain = count - changes.rows_before.get(split, 0) if changes else 0
        splits.append(f"{count:,} {split}" + (f" ({gain:+,})" if gain else ""))
    yield f"Rows: {', '.join(splits)}."
    if changes is None:
        return
    changed = counted(len(changes.files), "file") if changes.files else "no file"
    yield f"Since version {changes.since_version}, {changed} changed."
    files: list[list[Cell]] = [
        [corpus, split, file, "new" if before is None else before, "gone" if now is None else now]
        for corpus, split, file, before, now in changes.files[:_MAX_FILES]
    ]
    if files:
        headers = ["Corpus", "Split", "File", "Rows before", "Rows now"]
        yield _markdown(Table("", headers, files, figures=range(3, 5)))
    if len(changes.files) > _MAX_FILES:
        yield f"These are the first {_MAX_FILES}."


def _start_of(export: Artifact) -> str:
    if not (start := warm_start_of(export).get("warm_start")):
        return "The model comes from a cold start."
    return (
        f"The model comes from a warm start from version {start['version']}, with "
        f"{counted(start['new_rows'], 'new row')} and {start['replayed_rows']:,} replayed."
    )


def _markdown(table: Table) -> str:
    return "\n".join(table_lines(table))


def _show(recipe_name: str, title: str, blocks: Sequence[str], card: Sequence[str]) -> None:
    """`blocks` are the artifact's Markdown, and `card` the plain paragraphs of its description."""
    link = _mlflow_links.pop(flow_run.id, "")
    markdown = "\n\n".join(filter(None, [f"# {escaped(title)}", *blocks, link]))
    paragraphs = [f"**{_wrapped(title)}**", *map(_wrapped, card), link]
    attach(recipe_name, "summary", markdown, "\n\n".join(filter(None, paragraphs)))


def _wrapped(text: str) -> str:
    """A card cuts a long line off, so the text gets Markdown's line breaks."""
    lines = textwrap.wrap(shortened(text, _MAX_CARD_LENGTH), _CARD_WIDTH, break_on_hyphens=False)
    return "  \n".join(map(escaped, lines))
