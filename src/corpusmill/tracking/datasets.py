"""Describes the prepared splits as MLflow datasets. No row is copied."""

import json

from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT

from corpusmill.data.prepared import PreparedData
from corpusmill.recipe.job import Job
from corpusmill.store import Artifact
from corpusmill.utils.urls import is_url, is_web_url

TEST_CONTEXT = "testing"

_CONTEXTS = {"train": "training", "valid": "validation", "test": TEST_CONTEXT}
_DIGEST_LENGTH = 8
_MAX_FILES = 20


def datasets_of(job: Job, data: Artifact) -> list[DatasetInput]:
    """One for each split that has rows."""
    rows = PreparedData(data).rows
    return [
        DatasetInput(
            _dataset(job, data, split, rows[split]), [InputTag(MLFLOW_DATASET_CONTEXT, use)]
        )
        for split, use in _CONTEXTS.items()
        if rows.get(split)
    ]


def _dataset(job: Job, data: Artifact, split: str, rows: int) -> Dataset:
    files = [
        str(file)  # This is its name without secrets.
        for splits in job.parts.values()
        # A corpus without files for a split has its rows held out from the train files.
        for source in splits.get(split, []) or splits.get("train", [])
        for file in source.files
    ]
    first = files[0]
    if is_web_url(first):
        kind, address = "http", "url"
    else:
        kind, address = first.partition(":")[0] if is_url(first) else "local", "uri"
    return Dataset(
        name=f"{job.recipe.name}-{split}",
        digest=data.digest(split)[:_DIGEST_LENGTH],
        source_type=kind,
        source=json.dumps({address: first, "files": files[:_MAX_FILES]}),
        profile=json.dumps({"num_rows": rows, "num_files": len(files)}),
    )
