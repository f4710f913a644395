"""The store in an S3 bucket: a manifest for each artifact, and each file once under its digest."""

import uuid
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from corpusmill.store import remote_checkpoints
from corpusmill.store.artifact import (
    MANIFEST,
    Artifact,
    DamagedArtifactError,
    Manifest,
    MissingArtifactError,
)
from corpusmill.store.backend import Item, StorageBackend, is_ours, manifest_or_none
from corpusmill.store.bucket import Bucket, Listed, at_once
from corpusmill.store.cache import Cache
from corpusmill.store.leases import lease
from corpusmill.utils.digests import digest_bytes, digest_file
from corpusmill.utils.errors import RunError


@dataclass(frozen=True)
class RemoteArtifact(Artifact):
    manifest: bytes = field(compare=False, repr=False)
    backend: "S3" = field(compare=False, repr=False)

    @property
    def folder(self) -> Path:
        self.backend.fetch(self, dict(self.files))
        return self.path

    def fetch(self, part: str) -> Path:
        self.backend.fetch(
            self, {part: self.files[part]} if part in self.files else self.under(part)
        )
        return self.path / part


class S3(StorageBackend):
    cache: Cache

    def __init__(self, url: str, caches: Path) -> None:
        self.location = url
        self.root = caches / digest_bytes(url.encode())[:16]
        self.cache = Cache(self.root)
        self._bucket = Bucket(url)

    def now(self) -> float:
        return self._bucket.now()

    def read(self, record: str) -> bytes | None:
        return found.content if (found := self._bucket.get(record)) else None

    def write(self, record: str, content: bytes) -> None:
        self._bucket.put(record, content)

    def remove(self, record: str) -> None:
        self._bucket.delete(record)

    def records(self, folder: str) -> dict[str, float]:
        return {name: found.written for name, found in self._bucket.list(folder).items()}

    def lock(self, name: str) -> AbstractContextManager[None]:
        return lease(self._bucket, name)

    def is_held(self, name: str, silence: float) -> bool:
        found = self._bucket.get(f"locks/{name}")
        return found is not None and found.age <= silence

    def stamp(self, name: str) -> None:
        self.write(f"used/{name}", b"")

    def open(self, name: str) -> Artifact:
        if (manifest := self.read(_manifest_of(name))) is None:
            raise MissingArtifactError(f"{MANIFEST} is missing")
        artifact = self._artifact(name, manifest)
        sizes = at_once(
            lambda digest: self._bucket.size(f"blobs/{digest}"), artifact.files.values()
        )
        if None in sizes:
            raise DamagedArtifactError(f"{list(artifact.files)[sizes.index(None)]} is missing")
        return artifact

    def commit(self, name: str, sealed: Artifact, *, replace: bool) -> Artifact:
        manifest = (sealed.path / MANIFEST).read_bytes()
        # Tells gc that we count on these blobs, which may be old and have no other owner.
        self.write(intent := f"uploads/{uuid.uuid4().hex}", manifest)
        self.claim(name)
        by_digest = {digest: sealed.path / file for file, digest in sealed.files.items()}
        at_once(lambda digest: self._upload(by_digest[digest], digest), by_digest)
        condition, winner = {} if replace else {"IfNoneMatch": "*"}, None
        while not winner and not self._bucket.put(_manifest_of(name), manifest, **condition):
            present = self._bucket.get(_manifest_of(name))
            winner = self.find(name)
            condition = {"IfMatch": present.etag} if present else {"IfNoneMatch": "*"}
        self.remove(intent)
        if winner:
            return winner
        self.cache.adopt(name, manifest, sealed)
        return self._artifact(name, manifest)

    def fetch(self, artifact: RemoteArtifact, files: dict[str, str]) -> None:
        def fill(folder: Path) -> None:
            at_once(
                lambda file: self.cache.place(folder / file, files[file], self._download), files
            )

        self.cache.provide(artifact.name, artifact.manifest, fill)

    def has_checkpoint(self, key_digest: str) -> bool:
        return bool(remote_checkpoints.sealed(self._bucket, key_digest))

    def push_checkpoint(self, checkpoint: Artifact) -> None:
        remote_checkpoints.push(self._bucket, checkpoint)

    def pull_checkpoint(self, checkpoints: Path) -> None:
        remote_checkpoints.pull(self._bucket, checkpoints)

    def drop_checkpoints(self, key_digest: str) -> None:
        self._bucket.delete(*self._bucket.list(f"checkpoints/{key_digest}"))

    def survey(self) -> list[Item]:
        # In this order, a commit under way shows as an upload or as a manifest, never as neither.
        uploads = self._with_manifests("uploads")
        manifests = self._with_manifests("artifacts")
        blobs, stamps = self._own("blobs"), self._own("used")
        items = []
        for record, (found, manifest) in (uploads | manifests).items():
            names = (f"blobs/{digest}" for digest in (manifest.files.values() if manifest else ()))
            contents = {record: found.size} | {n: blobs[n].size for n in names if n in blobs}
            if record in uploads:
                items.append(Item("attempts", record, found.written, contents))
                continue
            name = record.removeprefix("artifacts/").removesuffix(f"/{MANIFEST}")
            used = max(found.written, stamps.pop(f"used/{name}", found).written)
            items.append(Item("artifacts", name, used, contents | {f"used/{name}": 0}, manifest))
        owned = {name for item in items for name in item.contents}
        items += [
            Item("attempts", name, found.written, {name: found.size})
            for name, found in (blobs | stamps).items()
            if name not in owned
        ]
        by_key: dict[str, dict[str, Listed]] = defaultdict(dict)
        for name, found in self._own("checkpoints").items():
            by_key[name.split("/")[1]][name] = found
        for key, own in by_key.items():
            used = max(found.written for found in own.values())
            items.append(Item("checkpoints", key, used, {n: f.size for n, f in own.items()}))
        return items

    def free(self, items: Sequence[Item], contents: Collection[str]) -> None:
        self._bucket.delete(*sorted(contents))  # Manifests sort before blobs.

    def _artifact(self, name: str, manifest: bytes) -> RemoteArtifact:
        files = Manifest.parse(manifest, f"{self.location}/artifacts/{name}").files
        return RemoteArtifact(self.root / "artifacts" / name, files, manifest, self)

    def _upload(self, file: Path, digest: str) -> None:
        if self._bucket.size(f"blobs/{digest}") != file.stat().st_size:
            self._bucket.upload(file, f"blobs/{digest}")

    def _download(self, digest: str, file: Path) -> None:
        # Twice, so that a fault on the way does not cost the stored file.
        for _ in range(2):
            if self._bucket.download(f"blobs/{digest}", file) and digest_file(file) == digest:
                return
        with suppress(RunError):
            self.remove(f"blobs/{digest}")  # Every artifact that has it is now a miss.
        raise RunError(
            f"{self.location}/blobs/{digest} is missing or damaged. "
            "Run again, and the step that made it is computed anew."
        )

    def _own(self, folder: str) -> dict[str, Listed]:
        return {name: found for name, found in self._bucket.list(folder).items() if is_ours(name)}

    def _with_manifests(self, folder: str) -> dict[str, tuple[Listed, Manifest | None]]:
        listed = self._own(folder)
        manifests = at_once(lambda name: manifest_or_none(self.read(name), name), listed)
        return dict(zip(listed, zip(listed.values(), manifests, strict=True), strict=True))


def _manifest_of(name: str) -> str:
    return f"artifacts/{name}/{MANIFEST}"
