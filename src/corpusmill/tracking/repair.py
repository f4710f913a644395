"""Checks the files that MLflow serves for a version, and restores them from the store."""

import logging
from collections import defaultdict

from corpusmill.store import Artifact
from corpusmill.tracking.connection import database_uri, registry_uri
from corpusmill.tracking.database_edits import set_version_folder
from corpusmill.tracking.formats import restore_formats
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.version import COPY_OF, Version

logger = logging.getLogger(__name__)


def ensure_intact(
    registry: ModelRegistry, version: Version, export: Artifact | None = None
) -> Version:
    """Return the version after checking and restoring its files. Call it in `ModelRegistry.lock`.

    If another version uses the same folder, this one moves to a new folder. That takes access to
    MLflow's database; without it, a copy is registered under a new number and returned instead.
    """
    stored, files = registry.stored(version), registry.files(version)
    version = restore_formats(registry, version)
    if files.match(version.digest):
        return version
    export = export or stored
    shared = any(
        other.source == version.source and other.digest != version.digest
        for other in registry.versions()
    )
    database = database_uri(registry_uri())
    needs_copy = shared and not database
    if needs_copy and (copies := registry.versions(COPY_OF, str(version.number))):
        return ensure_intact(registry, copies[-1], export)
    if export is None:
        raise registry.files_lost_error(version)
    card = registry.card(version)
    files = files.beside(str(version.digest)) if shared else files
    files.upload(export, card)
    if needs_copy:
        tags = registry.version(version.number).tags | {COPY_OF: str(version.number)}
        copy = registry.create(files, version.run_id, tags, card)
        logger.warning(
            "A later version overwrote the files of version %d, and MLflow's server cannot give a "
            "version another folder. Version %d is a restored copy, and takes its place.",
            version.number,
            copy.number,
        )
        return copy
    if shared and database:
        set_version_folder(registry.name, version.number, files.uri)
    logger.warning("Restored the damaged files of version %d from the store.", version.number)
    return registry.version(version.number)


def repair_overwritten(registry: ModelRegistry) -> None:
    """Repair the versions that release 0.1.0 overwrote with a retried run's new version."""
    if not database_uri(registry_uri()):
        return  # The repair would register copies, so it waits until a version gets an alias.
    by_folder = defaultdict(list)
    for version in registry.versions():
        if version.digest:
            by_folder[version.source].append(version)
    for sharing in by_folder.values():
        damaged = [version for version in sharing[:-1] if _can_restore(registry, version)]
        for version in damaged:
            ensure_intact(registry, version)
        # The last one may have files left over from the others.
        if damaged and _can_restore(registry, sharing[-1]):
            ensure_intact(registry, sharing[-1])


def _can_restore(registry: ModelRegistry, version: Version) -> bool:
    return not version.erased and registry.stored(version) is not None
