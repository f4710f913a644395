"""What the MLflow run that registered a version says about the version's test rows."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from corpusmill.evaluation.reports import REPORTS
from corpusmill.evaluation.results import RESULTS
from corpusmill.tracking.connection import connect
from corpusmill.tracking.version import Version


def data_digest(version: Version) -> str | None:
    """The digest of the run's transform step. None if the run is gone."""
    if not version.run_id:
        return None
    try:
        digest: str | None = connect().get_run(version.run_id).data.tags.get("digest.transform")
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
    return digest


def published_scores(version: Version) -> list[dict[str, Any]]:
    """The rows of the run's `scores.json`. There are none if the run or its reports are gone."""
    client, path = connect(), f"{REPORTS}/scores.json"
    if data_digest(version) is None:
        return []
    if path not in [file.path for file in client.list_artifacts(version.run_id, REPORTS)]:
        return []
    with tempfile.TemporaryDirectory(prefix="corpusmill-") as folder:
        file = Path(client.download_artifacts(version.run_id, path, folder))
        table = json.loads(file.read_bytes())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def published_predictions(version: Version) -> Iterator[dict[str, Any]]:
    """The rows of the run's `predictions.jsonl`, if it has that report."""
    client, path = connect(), f"{REPORTS}/{RESULTS}"
    if path not in [file.path for file in client.list_artifacts(version.run_id, REPORTS)]:
        return
    with (
        tempfile.TemporaryDirectory(prefix="corpusmill-") as folder,
        Path(client.download_artifacts(version.run_id, path, folder)).open("rb") as lines,
    ):
        yield from map(json.loads, lines)
