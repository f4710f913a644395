"""Storing checkpoints. Each has a manifest, like an artifact, and stays until the next is complete.

The argument `checkpoints` is the folder `Store.checkpoints(key)`. With a store in S3 that is only a
local copy, so a caller needs CORPUSMILL_STORE and the AWS_... variables, but no shared disk.
"""

import logging
import shutil
from pathlib import Path

from corpusmill.store import Store
from corpusmill.store.artifact import Artifact, DamagedArtifactError
from corpusmill.store.backend import StorageBackend
from corpusmill.store.disk import Disk
from corpusmill.utils.errors import RunError

logger = logging.getLogger(__name__)


def latest_valid(checkpoints: Path) -> tuple[Path, int] | None:
    """The latest undamaged checkpoint, and the steps done in it."""
    _backend(checkpoints).pull_checkpoint(checkpoints)
    for folder in sorted(checkpoints.glob("step-*"), reverse=True):
        try:
            Artifact.open(folder)
        except DamagedArtifactError:
            continue
        return folder, int(folder.name.removeprefix("step-"))
    return None


def commit(written: Path, checkpoints: Path, step: int) -> None:
    """Make the folder `written` the checkpoint of `step`, and delete the older ones."""
    sealed = Artifact.seal(written, {"step": step})
    final = checkpoints / f"step-{step:09}"
    checkpoints.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(final, ignore_errors=True)  # A damaged checkpoint may have this name.
    shutil.move(written, final)
    for older in checkpoints.glob("step-*"):
        if older != final:
            shutil.rmtree(older)
    try:
        _backend(checkpoints).push_checkpoint(Artifact(final, sealed.files))
    except RunError as error:
        # Stopping would certainly lose these steps, while a later upload may still succeed.
        logger.warning("Training goes on without the checkpoint of step %d. %s", step, error)


def migrate(earlier: Path, checkpoints: Path) -> None:
    """Move a checkpoint from an earlier release's key to today's, unless that has one already."""
    backend = _backend(checkpoints)
    if not backend.has_checkpoint(earlier.name) or latest_valid(checkpoints):
        return
    if found := latest_valid(earlier):
        final = checkpoints / found[0].name
        checkpoints.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(final, ignore_errors=True)
        backend.push_checkpoint(Artifact.open(found[0].rename(final)))
    discard(earlier)


def discard(checkpoints: Path) -> None:
    _backend(checkpoints).drop_checkpoints(checkpoints.name)
    shutil.rmtree(checkpoints, ignore_errors=True)


def _backend(checkpoints: Path) -> StorageBackend:
    """The backend of the store that holds `checkpoints`: the environment's, or a job's own."""
    root, backend = checkpoints.parent.parent, Store.from_environment().backend
    # Compare names, not paths: an S3 store's local cache is named after its bucket in any home.
    return backend if backend.root.name == root.name else Disk(root)
