"""Checking the files that MLflow serves, and restoring them from the store."""

import logging
from collections import defaultdict

from mlflow.store.db.utils import create_sqlalchemy_engine
from mlflow.store.model_registry.dbmodels.models import SqlModelVersion
from sqlalchemy import update

from corpusmill.store import Artifact
from corpusmill.tracking.connection import database_uri
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import COPY_OF, Version

logger = logging.getLogger(__name__)


def intact(registry: ModelRegistry, version: Version, export: Artifact | None = None) -> Version:
    """The version, once MLflow serves the files that were registered. Call it in `turn`.

    Where it can be repaired only at another version's cost, this is a copy under a new number.
    """
    stored, files = registry.stored(version), registry.files(version)
    if files.hold(version.digest):
        return version
    export = export or stored
    shared = any(
        other.source == version.source and other.digest != version.digest
        for other in registry.versions()
    )
    database = database_uri()
    if shared and not database and (copies := registry.versions(COPY_OF, str(version.number))):
        return intact(registry, copies[-1], export)
    if export is None:
        raise registry.beyond_repair(version)
    card = registry.card(version)
    files = files.beside(str(version.digest)) if shared else files
    files.upload(export, card)
    if shared and not database:
        copy = registry.create(
            files, version.run_id, version.tags | {COPY_OF: str(version.number)}, card
        )
        logger.warning(
            "A later version overwrote the files of version %d, and MLflow's server cannot give a "
            "version another folder. Version %d is a restored copy, and takes its place.",
            version.number,
            copy.number,
        )
        return copy
    if shared and database:
        _move(database, registry.name, version.number, files.uri)
    logger.warning("Restored the damaged files of version %d from the store.", version.number)
    return registry.version(version.number)


def repair_overwritten(registry: ModelRegistry) -> None:
    """An earlier release put a retried run's new version into the folder of the one before."""
    if not database_uri():
        return  # A copy is only worth its number when it gets an alias.
    by_folder = defaultdict(list)
    for version in registry.versions():
        if version.digest:
            by_folder[version.source].append(version)
    for sharing in by_folder.values():
        damaged = [version for version in sharing[:-1] if registry.stored(version)]
        for version in damaged:
            intact(registry, version)
        # The last one may have files left over from the others.
        if damaged and registry.stored(sharing[-1]):
            intact(registry, sharing[-1])


def _move(database: str, name: str, number: int, folder: str) -> None:
    """MLflow has no call that changes where a version's files are."""
    change = (
        update(SqlModelVersion)
        .filter_by(name=name, version=number)
        .values(source=folder, storage_location=folder)
    )
    engine = create_sqlalchemy_engine(database)
    try:
        with engine.begin() as connection:
            connection.execute(change)
    finally:
        engine.dispose()
