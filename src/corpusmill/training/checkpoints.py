"""Checkpoints: sealed like artifacts, and each kept until the next is whole."""

import shutil
from pathlib import Path

from corpusmill.store.artifact import Artifact, DamagedArtifactError


def newest_whole(checkpoints: Path) -> tuple[Path, int] | None:
    """The latest undamaged checkpoint, and the steps done in it."""
    for folder in sorted(checkpoints.glob("step-*"), reverse=True):
        try:
            Artifact.open(folder)
        except DamagedArtifactError:
            continue
        return folder, int(folder.name.removeprefix("step-"))
    return None


def commit(written: Path, checkpoints: Path, step: int) -> None:
    Artifact.seal(written, {"step": step})
    final = checkpoints / f"step-{step:09}"
    shutil.rmtree(final, ignore_errors=True)  # A damaged one that the run passed over.
    written.rename(final)
    for older in checkpoints.glob("step-*"):
        if older != final:
            shutil.rmtree(older)


def discard(checkpoints: Path) -> None:
    shutil.rmtree(checkpoints, ignore_errors=True)
