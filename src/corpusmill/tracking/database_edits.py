"""Changes of a folder that MLflow has no API for, and that are made in its database instead."""

from typing import Any

from corpusmill.tracking.connection import database_uri, registry_uri, tracking_uri


def set_artifact_location(experiment_id: str, location: str) -> None:
    """Only new runs are affected, because each run has stored its own folder."""
    from mlflow.store.tracking.dbmodels.models import SqlExperiment
    from sqlalchemy import update

    row = update(SqlExperiment).filter_by(experiment_id=int(experiment_id))
    _execute(tracking_uri(), row.values(artifact_location=location))


def set_version_folder(name: str, number: int, folder: str) -> None:
    from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
    from sqlalchemy import update

    row = update(SqlModelVersion).filter_by(name=name, version=number)
    _execute(registry_uri(), row.values(source=folder, storage_location=folder))


def _execute(uri: str, statement: Any) -> None:
    from mlflow.store.db.utils import create_sqlalchemy_engine

    engine = create_sqlalchemy_engine(database_uri(uri))
    try:
        with engine.begin() as connection:
            connection.execute(statement)
    finally:
        engine.dispose()
