"""MLflow's address, and a private client that leaves MLflow's global settings untouched.

`plan` needs the address but not the library, so that is imported inside the functions.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from corpusmill.tracking.credentials import with_stack_login
from corpusmill.tracking.refusals import refusal
from corpusmill.tracking.upgrading import upgrade_schema
from corpusmill.utils.databases import database_setup_lock
from corpusmill.utils.environment import home
from corpusmill.utils.errors import InputError, RunError, require_extra
from corpusmill.utils.loopback import running_stack, stack_server
from corpusmill.utils.urls import redact

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


def tracking_uri() -> str:
    return _named_by("MLFLOW_TRACKING_URI") or _stack_uri() or local_database_uri()


def registry_uri() -> str:
    return _named_by("MLFLOW_REGISTRY_URI") or tracking_uri()


def _named_by(variable: str) -> str | None:
    uri = os.environ.get(variable)
    # SQLAlchemy 2.1 takes this scheme to mean psycopg 3, and the postgres extra has psycopg2.
    if uri and uri.startswith("postgresql://") and not find_spec("psycopg"):
        require_extra("psycopg2", "postgres", f"A database in {variable}")
        return uri.replace("postgresql", "postgresql+psycopg2", 1)
    return (stack_server(uri) or uri) if uri else None


def mlflow_address() -> str:
    """Where MLflow is, for a message."""
    tracking, registry = redact(tracking_uri()), redact(registry_uri())
    return tracking if registry == tracking else f"{tracking} (registry: {registry})"


def database_uri(uri: str | None = None) -> str | None:
    """The database at `uri`, by default the registry's. None behind a server that is not ours."""
    uri = uri or registry_uri()
    if uri == _stack_uri():
        return local_database_uri()
    return uri if uri.startswith(_DATABASES) else None


def connect() -> MlflowClient:
    return client_for(tracking_uri(), registry_uri())


@contextmanager
def mlflow_failures() -> Iterator[None]:
    """Turn MLflow's exceptions into a short RunError, or an InputError if it refuses us."""
    from mlflow.exceptions import MlflowException
    from requests import HTTPError

    failures: tuple[type[Exception], ...] = (MlflowException, HTTPError)
    if find_spec("sqlalchemy"):  # mlflow-skinny comes without it.
        from sqlalchemy.exc import OperationalError

        failures += (OperationalError,)
    try:
        yield
    except failures as error:
        if refused := refusal(error, mlflow_address()):
            raise refused from None
        # The text after "with exception" is only the HTTP library's log of its retries.
        cause = redact(str(error)).replace(" with exception", "\n").partition("\n")[0]
        raise RunError(
            f"MLflow at {mlflow_address()} is not working: {cause}\n"
            "The finished steps are kept. Run again when it is back, and they are published."
        ) from None


def local_database_uri() -> str:
    return f"sqlite:///{_local_database()}"


def local_artifacts() -> Path:
    return home() / "mlflow" / "artifacts"


def _local_database() -> Path:
    return home() / "mlflow" / "mlflow.db"


def _stack_uri() -> str | None:
    """The address of the MLflow server that `corpusmill up` started, if it is running."""
    stack = running_stack()
    return stack.mlflow if stack else None


@cache
def client_for(uri: str, registry: str | None = None) -> MlflowClient:
    from mlflow import MlflowClient

    registry, local = registry or uri, local_database_uri()
    if not find_spec("alembic") and any(each.startswith(_DATABASES) for each in (uri, registry)):
        raise InputError(
            "This installation cannot open MLflow's database. Set MLFLOW_TRACKING_URI to the "
            "address of an MLflow server, or run: pip install mlflow"
        )
    if local in (uri, registry):
        with database_setup_lock(_local_database()):
            upgrade_schema(_local_database())
            # This creates the tables, the registry's too.
            MlflowClient(local, local).search_registered_models(max_results=1)
    return with_stack_login(MlflowClient(uri, registry))
