"""Checkpoints in a bucket. They stay apart from the blobs, so that each can go when the next is
whole, without a gc."""

import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from corpusmill.store.artifact import MANIFEST, Artifact, DamagedArtifactError
from corpusmill.store.backend import manifest_or_none
from corpusmill.store.bucket import Bucket, at_once


def sealed(bucket: Bucket, key_digest: str) -> list[str]:
    """The `step-N` that were uploaded to the end, newest first."""
    names = (name.split("/")[2:] for name in bucket.list(f"checkpoints/{key_digest}"))
    return sorted((step for step, *rest in names if rest == [MANIFEST]), reverse=True)


def push(bucket: Bucket, checkpoint: Artifact) -> None:
    key_digest, step = checkpoint.name.split("/")
    for files in (checkpoint.files, [MANIFEST]):
        at_once(
            lambda file: bucket.upload(
                checkpoint.path / file, f"checkpoints/{checkpoint.name}/{file}"
            ),
            files,
        )
    # Not later ones: they may be those of a worker that took us for dead and went on.
    stored = bucket.list(f"checkpoints/{key_digest}")
    bucket.delete(*(name for name in stored if name.split("/")[2] < step))


def pull(bucket: Bucket, checkpoints: Path) -> None:
    """Leave the bucket's newest whole checkpoint in the folder and no other, so that all the
    nodes of one training go on from the same step."""
    checkpoints.mkdir(parents=True, exist_ok=True)
    with FileLock(checkpoints / "download.lock"):  # Each rank on this machine comes here.
        folders = (checkpoints / step for step in sealed(bucket, checkpoints.name))
        newest = next((folder for folder in folders if _download(bucket, folder)), None)
        for folder in checkpoints.glob("step-*"):
            if folder != newest:
                shutil.rmtree(folder)


def _download(bucket: Bucket, folder: Path) -> bool:
    place = f"checkpoints/{folder.parent.name}/{folder.name}"
    stored = bucket.get(f"{place}/{MANIFEST}")
    if not stored or not (manifest := manifest_or_none(stored.content, place)):
        return False
    if _files_of(folder) != manifest.files:
        shutil.rmtree(folder, ignore_errors=True)
        for file in (MANIFEST, *manifest.files):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
        at_once(lambda file: bucket.download(f"{place}/{file}", folder / file), manifest.files)
        (folder / MANIFEST).write_bytes(stored.content)
    return _files_of(folder) == manifest.files


def _files_of(folder: Path) -> dict[str, str] | None:
    with suppress(DamagedArtifactError):
        return dict(Artifact.open(folder).files)
    return None
