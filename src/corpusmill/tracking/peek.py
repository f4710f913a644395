"""Reads which version has an alias without importing MLflow, which takes seconds."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.tracking.connection import database_uri, tracking_uri
from corpusmill.tracking.version import Version

_SQLITE = "sqlite:///"
_TIMEOUT_SECONDS = 3


class AliasLookup(NamedTuple):
    holder: Version | None = None
    deleted_experiment: str | None = None
    """The id of the experiment with the model's name, if it was deleted."""


def peek(name: str, alias: str) -> AliasLookup | None:
    """None if MLflow's own client is needed. Raises ConnectionError if the server is down."""
    database = database_uri() or ""
    if database.startswith(_SQLITE):
        file = Path(database.removeprefix(_SQLITE).partition("?")[0])
        return _in_sqlite(file.absolute(), name, alias)
    return _on_server(name, alias) if tracking_uri().startswith("http") else None


def _in_sqlite(file: Path, name: str, alias: str) -> AliasLookup | None:
    if not file.exists() or file.with_suffix(".unfinished").exists():
        return AliasLookup()
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            deleted = database.execute(
                "SELECT experiment_id FROM experiments "
                "WHERE name = ? AND lifecycle_stage = 'deleted'",
                [name],
            ).fetchone()
            holder = database.execute(
                "SELECT version, description FROM model_versions JOIN registered_model_aliases "
                "USING (name, version) WHERE name = ? AND alias = ?",
                [name, alias],
            ).fetchone()
            if holder:
                query = "SELECT key, value FROM model_version_tags WHERE name = ? AND version = ?"
                tags = dict(database.execute(query, [name, holder[0]]))
                holder = Version(holder[0], tags, description=holder[1] or "")
    except sqlite3.Error as error:
        return AliasLookup() if "no such table" in str(error) else None
    return AliasLookup(holder, deleted and str(deleted[0]))


def _on_server(name: str, alias: str) -> AliasLookup | None:
    try:
        experiment = _get("experiments/get-by-name", experiment_name=name).get("experiment", {})
        found = _get("registered-models/alias", name=name, alias=alias).get("model_version")
    except ValueError:
        return None
    deleted = experiment.get("lifecycle_stage") == "deleted"
    holder = None
    if found:
        tags = {tag["key"]: tag.get("value", "") for tag in found.get("tags", ())}
        holder = Version(int(found["version"]), tags, description=found.get("description", ""))
    return AliasLookup(holder, experiment["experiment_id"] if deleted else None)


def _get(path: str, **query: str) -> dict[str, Any]:
    """Call the REST API. A missing object is no error; any other refusal raises ValueError."""
    import httpx

    names = ("USERNAME", "PASSWORD", "TOKEN")
    user, password, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in names)
    try:
        answer = httpx.get(
            f"{tracking_uri().rstrip('/')}/api/2.0/mlflow/{path}",
            params=query,
            auth=(user, password) if user and password else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=_TIMEOUT_SECONDS,
        )
    except httpx.TransportError as error:
        if "SSL" in str(error):
            raise ValueError("The server needs the library's certificate settings.") from None
        raise ConnectionError from None
    content = dict(answer.json())
    # MLflow reports a missing alias as an invalid parameter, with status 400.
    absent = content.get("error_code") == "RESOURCE_DOES_NOT_EXIST" or (
        answer.status_code == 400 and "not found" in content.get("message", "")
    )
    if not answer.is_success and not absent:
        raise ValueError(f"The server answered {answer.status_code}.")
    return content
