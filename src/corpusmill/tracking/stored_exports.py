"""Finds the files of a registered version in the store. That takes no MLflow."""

from corpusmill.models.formats import TORCH
from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, Key, Store
from corpusmill.tracking.version import Version, erased_version_error, foreign_version_error

COPY_STEP = "registered"


def check_has_files(name: str, version: Version) -> None:
    if version.digest is None:
        raise foreign_version_error(name, version.number)
    if version.erased:
        raise erased_version_error(name, version)


def stored_export(version: Version, store: Store, runtime: str = TORCH) -> Artifact | None:
    """The version's export for this runtime, if the store has made or downloaded it."""
    if runtime != TORCH:
        return store.find(copy_key(version, runtime))
    trained = store.find_by_digest("finetune", version.key)
    if trained and trained.digest(MODEL) == version.digest:
        return trained
    return store.find(copy_key(version))


def copy_key(version: Version, runtime: str = TORCH) -> Key:
    """The key of the store's copy of a version's export, which the version's tags alone give."""
    if runtime != TORCH:
        return converted_copy_key(version, runtime, version.formats[runtime])
    return Key(COPY_STEP, 1, inputs={"the model": str(version.digest)})


def converted_copy_key(version: Version, name: str, digest: str) -> Key:
    # With the model as its only input, `forget` erases the copy exactly when it erases the model.
    settings = {"format": name, "digest": digest}
    return Key(COPY_STEP, 1, settings, inputs={"the model": str(version.digest)})
