"""How a run's data files differ from those of an earlier version, going by their model cards."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from corpusmill.recipe.job import Job
from corpusmill.steps.base import Inputs
from corpusmill.store.artifact import MANIFEST
from corpusmill.tracking.model_card import model_card
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import DIGEST


class FileChange(NamedTuple):
    corpus: str
    split: str
    file: str
    rows_before: int | None
    """None for a new file."""
    rows_now: int | None
    """None for a file that is no longer read."""


class DataChanges(NamedTuple):
    since_version: int
    rows_before: dict[str, int]
    """The rows of each split."""
    files: list[FileChange]


def data_changes(job: Job, artifacts: Inputs) -> DataChanges | None:
    """The changes since the version that was the run's rival. None if it had no such rival."""
    # Not the version that has the alias now, which after a promotion is the run's own.
    rival_scores = artifacts.get(f"evaluate {job.recipe.promote.alias}")
    digest = rival_scores and rival_scores.read_json(MANIFEST)["key"]["inputs"].get("the model")
    registry = ModelRegistry(job.recipe.name, job.store)
    if not digest or not (versions := registry.versions(DIGEST, digest)):
        return None
    before = yaml.safe_load(registry.card(versions[-1]) or "{}")
    if not before.get("data"):
        return None
    now = yaml.safe_load(model_card(job, artifacts))
    files = list(changed_files(before["data"], now["data"]))
    return DataChanges(versions[-1].number, before["rows"], files)


def changed_files(before: dict[str, Any], now: dict[str, Any]) -> Iterator[FileChange]:
    """Compare the `data` of two model cards. A file that has only moved is unchanged."""
    for corpus in now | before:
        old_splits, new_splits = before.get(corpus, {}), now.get(corpus, {})
        for split in new_splits | old_splits:
            old, new = old_splits.get(split, []), new_splits.get(split, [])
            unchanged = {file["digest"] for file in old} & {file["digest"] for file in new}
            old_rows = {f["file"]: f["rows"] for f in old if f["digest"] not in unchanged}
            new_rows = {f["file"]: f["rows"] for f in new if f["digest"] not in unchanged}
            for name in new_rows | old_rows:
                yield FileChange(corpus, split, name, old_rows.get(name), new_rows.get(name))
