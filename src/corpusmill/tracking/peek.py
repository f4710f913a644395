"""Reads the registry without importing MLflow, which takes seconds."""

import os
import sqlite3
import ssl
from collections import defaultdict
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from corpusmill.tracking.connection import database_uri, registry_uri, tracking_uri
from corpusmill.tracking.version import NUMBERED, Version, unregistered_error

_SQLITE = "sqlite:///"
_TIMEOUT_SECONDS = 3


class AliasLookup(NamedTuple):
    holder: Version | None
    deleted_experiment: str | None
    """The id of the experiment with the model's name, if it was deleted."""


class ModelListing(NamedTuple):
    versions: list[Version]
    """Oldest first."""
    aliases: dict[str, int]
    tags: dict[str, str]
    """Those of the registered model."""


class _NeedsClientError(Exception):
    """Only MLflow's own client can answer, or say what is wrong."""


def peek(name: str, alias: str) -> AliasLookup | None:
    """None if MLflow's own client is needed. Raises ConnectionError if a server is down."""
    try:
        return AliasLookup(_holder(name, alias), _deleted_experiment(name))
    except _NeedsClientError:
        return None


def peek_version(name: str, which: str) -> Version | None:
    """The version NAME@ALIAS or NAME@3. Raises ConnectionError if a server is down.

    None if there is no such version, or if MLflow's own client is needed.
    """
    numbered = NUMBERED.fullmatch(which)
    try:
        # An alias may be all digits. MLflow reserves v3 for versions.
        holder = None if numbered and not which.isdigit() else _holder(name, which)
        if not numbered:
            return holder
        # The client warns that the alias hides the version of that number.
        return None if holder else _numbered(name, int(numbered[1]))
    except _NeedsClientError:
        return None


def has_no_registry() -> bool:
    """Whether the registry is a SQLite file that MLflow's client would have to create."""
    file = _sqlite_file(registry_uri())
    return file is not None and not file.exists()


def peek_model(name: str) -> ModelListing | None:
    """All versions of a model in a SQLite registry. None if MLflow's own client is needed."""
    if not (file := _sqlite_file(registry_uri())):
        return None
    try:
        return _listing(file, name)
    except _NeedsClientError:
        return None


def _listing(file: Path, name: str) -> ModelListing:
    names = [each for (each,) in _select(file, "SELECT name FROM registered_models ORDER BY name")]
    if name not in names:
        raise unregistered_error(name, names)
    tags: dict[int, dict[str, str]] = defaultdict(dict)
    query = "SELECT version, key, value FROM model_version_tags WHERE name = ?"
    for number, key, value in _select(file, query, name):
        tags[number][key] = value
    # MLflow keeps the row of a deleted version, under this stage.
    query = (
        "SELECT version, description, creation_time FROM model_versions "
        "WHERE name = ? AND current_stage != 'Deleted_Internal' ORDER BY version"
    )
    versions = [
        Version(number, tags[number], description=description or "", created=created)
        for number, description, created in _select(file, query, name)
    ]
    query = "SELECT alias, version FROM registered_model_aliases WHERE name = ?"
    aliases = dict(_select(file, query, name))
    query = "SELECT key, value FROM registered_model_tags WHERE name = ?"
    return ModelListing(versions, aliases, dict(_select(file, query, name)))


def _holder(name: str, alias: str) -> Version | None:
    if file := _sqlite_file(registry_uri()):
        query = "SELECT version FROM registered_model_aliases WHERE name = ? AND alias = ?"
        rows = _select(file, query, name, alias)
        return _numbered(name, rows[0][0]) if rows else None
    return _version_in(_get(registry_uri(), "registered-models/alias", name=name, alias=alias))


def _numbered(name: str, number: int) -> Version | None:
    if file := _sqlite_file(registry_uri()):
        query = (
            "SELECT run_id, description, source, creation_time FROM model_versions "
            "WHERE name = ? AND version = ? AND current_stage != 'Deleted_Internal'"
        )
        if not (rows := _select(file, query, name, number)):
            return None
        query = "SELECT key, value FROM model_version_tags WHERE name = ? AND version = ?"
        tags = dict(_select(file, query, name, number))
        run_id, description, source, created = rows[0]
        return Version(number, tags, run_id or "", description or "", source, created)
    return _version_in(_get(registry_uri(), "model-versions/get", name=name, version=str(number)))


def _version_in(answer: dict[str, Any]) -> Version | None:
    if not (found := answer.get("model_version")):
        return None
    tags = {tag["key"]: tag.get("value", "") for tag in found.get("tags", ())}
    return Version(
        int(found["version"]),
        tags,
        found.get("run_id", ""),
        found.get("description", ""),
        found.get("source", ""),
        int(found.get("creation_timestamp", 0)),
    )


def _deleted_experiment(name: str) -> str | None:
    if file := _sqlite_file(tracking_uri()):
        query = "SELECT experiment_id FROM experiments WHERE name = ? AND lifecycle_stage = ?"
        rows = _select(file, query, name, "deleted")
        return str(rows[0][0]) if rows else None
    answer = _get(tracking_uri(), "experiments/get-by-name", experiment_name=name)
    found = answer.get("experiment", {})
    return str(found["experiment_id"]) if found.get("lifecycle_stage") == "deleted" else None


def _sqlite_file(uri: str) -> Path | None:
    database = database_uri(uri) or ""
    if not database.startswith(_SQLITE):
        return None
    return Path(database.removeprefix(_SQLITE).partition("?")[0]).absolute()


def _select(file: Path, query: str, *values: object) -> list[Any]:
    """A database that has not been set up yet has no rows."""
    if not file.exists() or file.with_suffix(".unfinished").exists():
        return []
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error as error:
        if "no such table" in str(error):
            return []
        raise _NeedsClientError from None


def _get(server: str, path: str, **query: str) -> dict[str, Any]:
    """Call the REST API. A missing object is no error."""
    if not server.startswith("http"):
        raise _NeedsClientError
    import httpx

    names = ("USERNAME", "PASSWORD", "TOKEN")
    user, password, token = (os.environ.get(f"MLFLOW_TRACKING_{name}") for name in names)
    try:
        answer = httpx.get(
            f"{server.rstrip('/')}/api/2.0/mlflow/{path}",
            params=query,
            auth=(user, password) if user and password else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=_TIMEOUT_SECONDS,
            verify=_ssl_context(),
        )
        if answer.is_server_error:
            raise ConnectionError
        content = dict(answer.json())
    except httpx.TransportError as error:
        if "SSL" in str(error):  # The client has MLflow's certificate settings.
            raise _NeedsClientError from None
        raise ConnectionError from None
    except ValueError:
        raise _NeedsClientError from None
    # MLflow reports a missing alias as an invalid parameter, with status 400.
    absent = content.get("error_code") == "RESOURCE_DOES_NOT_EXIST" or (
        answer.status_code == 400 and "not found" in content.get("message", "")
    )
    if not answer.is_success and not absent:
        raise _NeedsClientError
    return content


@cache
def _ssl_context() -> ssl.SSLContext:
    """Reading the certificates takes 30 ms, and `serve` asks every second."""
    import httpx

    return httpx.create_ssl_context()
