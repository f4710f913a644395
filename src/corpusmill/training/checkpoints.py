"""Checkpoints: sealed like artifacts, and each kept until the next is whole.

`checkpoints` is `Store.checkpoints(key)`. With a store in S3 it is only this machine's copy, so a
process that calls these needs CORPUSMILL_STORE and the AWS_... variables, but no shared disk.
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


def newest_whole(checkpoints: Path) -> tuple[Path, int] | None:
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
    sealed = Artifact.seal(written, {"step": step})
    final = checkpoints / f"step-{step:09}"
    checkpoints.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(final, ignore_errors=True)  # A damaged one that the run passed over.
    shutil.move(written, final)
    for older in checkpoints.glob("step-*"):
        if older != final:
            shutil.rmtree(older)
    try:
        _backend(checkpoints).push_checkpoint(Artifact(final, sealed.files))
    except RunError as error:
        # Stopping would lose these steps for certain.
        logger.warning("Training goes on without the checkpoint of step %d. %s", step, error)


def adopt(earlier: Path, checkpoints: Path) -> None:
    """Go on from a checkpoint that lies under an earlier key, unless there is one already."""
    backend = _backend(checkpoints)
    if not backend.has_checkpoint(earlier.name) or newest_whole(checkpoints):
        return
    if found := newest_whole(earlier):
        final = checkpoints / found[0].name
        checkpoints.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(final, ignore_errors=True)
        backend.push_checkpoint(Artifact.open(found[0].rename(final)))
    discard(earlier)


def discard(checkpoints: Path) -> None:
    _backend(checkpoints).drop_checkpoints(checkpoints.name)
    shutil.rmtree(checkpoints, ignore_errors=True)


def _backend(checkpoints: Path) -> StorageBackend:
    """The environment's, unless the folder belongs to a store of the job's own."""
    root, backend = checkpoints.parent.parent, Store.from_environment().backend
    # By name, which a cache has from its bucket, whatever the home that it lies in.
    return backend if backend.root.name == root.name else Disk(root)
