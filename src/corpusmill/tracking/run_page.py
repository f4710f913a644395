"""A run's name and description, which are what MLflow's table and the run's page show first."""

import re
import textwrap

from mlflow.entities import Run, RunTag
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NAME, MLFLOW_RUN_NOTE

from corpusmill.evaluation.score_table import score_cell
from corpusmill.tracking.connection import connect
from corpusmill.utils.digests import digest_json

CAUSE = "cause"
CHANGED = "changed"
PREFECT_URL = "prefect.url"
PREFECT_NAME = "prefect.flow_run_name"
SWEEP = "corpusmill.sweep"
"""On a sweep's run and on those of its variants, which keep the names that the sweep gave them."""

_GENERATED = "corpusmill.generated"
"""Digests of the name and the paragraphs that were last written here."""
_LINK = re.compile(r"\[Open in Prefect\]\(\S+\)")
_MAX_CAUSE_LENGTH = 3000
_MAX_NAME_LENGTH = 100
_MAX_DESCRIPTION_LENGTH = 7500
_LINE_LENGTH = 80


def set_status(run_id: str, status: str, cause: str = "", end_time: int | None = None) -> None:
    """Set a run's status, with the name and the description that go with it."""
    client = connect()
    run = client.get_run(run_id)
    tags = {CAUSE: cause[:_MAX_CAUSE_LENGTH]} if cause else {}
    if CAUSE in run.data.tags and not cause:
        client.delete_tag(run_id, CAUSE)
    tags |= _texts(run, status, tags.get(CAUSE, ""))
    client.log_batch(run_id, tags=[RunTag(*pair) for pair in tags.items()])
    # The status comes last, so that a kill leaves a running run, which the next command closes.
    if status == "RUNNING":
        client.update_run(run_id, status)
    elif status != run.info.status:
        client.set_terminated(run_id, status, end_time)


def add_prefect_link(run: Run, page: str) -> None:
    """Link a run that has ended, and keep what its description says."""
    description = f"{_link(page)}\n\n{run.data.tags.get(MLFLOW_RUN_NOTE, '')}".rstrip()
    tags = [RunTag(PREFECT_URL, page), RunTag(MLFLOW_RUN_NOTE, description)]
    connect().log_batch(run.info.run_id, tags=tags)


def _texts(run: Run, status: str, cause: str) -> dict[str, str]:
    """The tags of the name and the description. What a person has typed into either stays."""
    tags = run.data.tags
    ours_before = tags.get(_GENERATED, "").split()
    notes = "\n\n".join(
        paragraph
        for paragraph in tags.get(MLFLOW_RUN_NOTE, "").split("\n\n")
        if _short_digest(paragraph) not in ours_before and not _LINK.fullmatch(paragraph)
    )
    room = max(0, _MAX_DESCRIPTION_LENGTH - len(notes))
    description = _description(run, status, cause)[:room].strip("\n")
    name = textwrap.shorten(_name(run, status, cause), _MAX_NAME_LENGTH, placeholder="…")
    texts = {
        MLFLOW_RUN_NOTE: "\n\n".join(filter(None, [description, notes])),
        _GENERATED: " ".join(map(_short_digest, [name, *description.split("\n\n")])),
    }
    named = run.info.run_name
    named_by_us = named == tags.get(PREFECT_NAME) or _short_digest(named) in ours_before
    if named_by_us and SWEEP not in tags:
        texts[MLFLOW_RUN_NAME] = name
    return texts


def _short_digest(text: str) -> str:
    return digest_json(text)[:8]


def _name(run: Run, status: str, cause: str) -> str:
    """Such as "v4 0.912 promoted (accuracy)". The table shows only some 17 characters of it."""
    tags, ending = run.data.tags, status.lower()
    if status == "RUNNING":
        return str(tags.get(PREFECT_NAME, run.info.run_name))
    if "version" in tags:
        events = [tags.get("outcome"), None if status == "FINISHED" else ending]
        version, outcome = f"v{tags['version']}", ", then ".join(filter(None, events))
        if (score := run.data.metrics.get(tags.get("metric", ""))) is None:
            return f"{version} {outcome}"
        return f"{version} {score_cell(score)} {outcome} ({tags['metric']})"
    if status == "FAILED":
        # A file's folders would fill the column.
        first_line = re.sub(r"(?<!\S)/\S*/", "", cause.partition("\n")[0])
        return f"failed: {first_line}".removesuffix(": ")
    return str(tags.get("headline", ending)) if status == "FINISHED" else ending


def _description(run: Run, status: str, cause: str) -> str:
    """MLflow folds all but the first few lines, so it has no headings."""
    tags = run.data.tags
    top = [f"**{status.capitalize()}.**"] if cause else []
    if page := tags.get(PREFECT_URL):
        top.append(_link(page))
    changed = f"Since the previous run: {tags[CHANGED]}" if CHANGED in tags else None
    lines = (
        [] if status == "RUNNING" else [cause, tags.get("headline"), changed, tags.get("reason")]
    )
    paragraphs = [" ".join(top), _as_text("\n".join(filter(None, lines)))]
    return "\n\n".join(filter(None, paragraphs))


def _link(page: str) -> str:
    return f"[Open in Prefect]({page})"


def _as_text(text: str) -> str:
    """An indented block, in which Markdown shows every character as it is, but wraps no line."""
    lines = (
        part
        for line in text.splitlines()
        for part in textwrap.wrap(
            line, _LINE_LENGTH, break_long_words=False, break_on_hyphens=False
        )
    )
    return "\n".join(f"    {line}" for line in lines)
