"""From NAME@ALIAS or NAME@3 to a local folder.

A server uses this, so it must work with mlflow-skinny. MLflow takes seconds to import, so that
happens only for a download, or where its own client has to ask the registry.
"""

from pathlib import Path

from corpusmill.models.formats import TORCH, choose_runtime
from corpusmill.models.layout import MODEL
from corpusmill.store import Store
from corpusmill.tracking.connection import mlflow_failures
from corpusmill.tracking.peek import peek_version
from corpusmill.tracking.reachability import check_reachable, unreachable_error
from corpusmill.tracking.stored_exports import check_has_files, stored_export
from corpusmill.tracking.version import Version


def fetch_model(reference: str, store: Store, runtime: str = TORCH) -> Path:
    """The local folder of the export NAME@ALIAS or NAME@3, downloaded if necessary."""
    name = reference.rpartition("@")[0]
    return fetch_version(name, look_up(reference, store), store, runtime)


def look_up(reference: str, store: Store) -> Version:
    """The version that NAME@ALIAS or NAME@3 is now. Fails within seconds if MLflow is down."""
    name, _, which = reference.rpartition("@")
    try:
        if version := peek_version(name, which):
            return version
    except ConnectionError:
        raise unreachable_error() from None
    from corpusmill.tracking.registry import ModelRegistry

    check_reachable()
    with mlflow_failures():
        return ModelRegistry.existing(name, store).named(which)


def fetch_version(name: str, version: Version, store: Store, runtime: str = TORCH) -> Path:
    """The folder of the version's export for this runtime, which gc leaves for ten minutes.

    If the store lacks it, only its own files are downloaded, and checked against their digest.
    """
    check_has_files(name, version)
    choose_runtime(f"Version {version.number} of {name}", version.runtimes, runtime)
    with store.in_use(f"{name}@v{version.number}", linger=True):
        if stored := stored_export(version, store, runtime):
            return stored.folder / MODEL
        from corpusmill.tracking.registry import ModelRegistry

        with mlflow_failures():
            return ModelRegistry(name, store).export(version, runtime).folder / MODEL
