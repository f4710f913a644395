"""Checkpoints in a bucket. They are not blobs, so an old one can be deleted without a gc."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from corpusmill.store.artifact import MANIFEST, Artifact, DamagedArtifactError
from corpusmill.store.backend import manifest_or_none
from corpusmill.store.bucket import Bucket, map_in_threads


def complete_steps(bucket: Bucket, key_digest: str) -> list[str]:
    """The names (`step-N`) of the fully uploaded checkpoints, newest first."""
    names = (name.split("/")[2:] for name in bucket.list(f"checkpoints/{key_digest}"))
    return sorted((step for step, *rest in names if rest == [MANIFEST]), reverse=True)


def push(bucket: Bucket, checkpoint: Artifact) -> None:
    key_digest, step = checkpoint.name.split("/")
    prefix = f"checkpoints/{checkpoint.name}"
    map_in_threads(lambda f: bucket.upload(checkpoint.path / f, f"{prefix}/{f}"), checkpoint.files)
    bucket.upload(checkpoint.path / MANIFEST, f"{prefix}/{MANIFEST}")  # Marks it as complete.
    # Keep later steps, which a worker that took over our expired lock may have written.
    stored = bucket.list(f"checkpoints/{key_digest}")
    bucket.delete(*(name for name in stored if name.split("/")[2] < step))


def pull(bucket: Bucket, checkpoints: Path) -> None:
    """Keep only the bucket's newest intact checkpoint, so that all nodes resume from one step."""
    checkpoints.mkdir(parents=True, exist_ok=True)
    with FileLock(checkpoints / "download.lock"):  # Every rank on this machine calls this.
        folders = (checkpoints / step for step in complete_steps(bucket, checkpoints.name))
        newest = next((folder for folder in folders if _download(bucket, folder)), None)
        for folder in checkpoints.glob("step-*"):
            if folder != newest:
                shutil.rmtree(folder)


def _download(bucket: Bucket, folder: Path) -> bool:
    prefix = f"checkpoints/{folder.parent.name}/{folder.name}"
    stored = bucket.get(f"{prefix}/{MANIFEST}")
    if not stored or not (manifest := manifest_or_none(stored.content, prefix)):
        return False
    if _files_of(folder) != manifest.files:
        shutil.rmtree(folder, ignore_errors=True)
        for file in (MANIFEST, *manifest.files):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
        map_in_threads(lambda f: bucket.download(f"{prefix}/{f}", folder / f), manifest.files)
        (folder / MANIFEST).write_bytes(stored.content)
    return _files_of(folder) == manifest.files


def _files_of(folder: Path) -> dict[str, str] | None:
    with suppress(DamagedArtifactError):
        return dict(Artifact.open(folder).files)
    return None
