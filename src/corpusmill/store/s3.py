"""The S3 backend. Each artifact has a manifest, and each file is one blob named by its digest."""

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
from corpusmill.store.backend import Item, StorageBackend, is_store_path, manifest_or_none
from corpusmill.store.bucket import Bucket, ObjectInfo, map_in_threads
from corpusmill.store.cache import Cache
from corpusmill.store.leases import Lease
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

    @property
    def is_local(self) -> bool:
        # The cache may hold an older result of the same key, from before a `--force` elsewhere.
        is_current = self.backend.cache.read(_manifest_of(self.name)) == self.manifest
        return is_current and all((self.path / name).is_file() for name in self.files)

    def fetch(self, name: str) -> Path:
        files = {name: self.files[name]} if name in self.files else self.under(name)
        self.backend.fetch(self, files)
        return self.path / name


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
        return {name: found.modified for name, found in self._bucket.list(folder).items()}

    def lock(self, name: str) -> AbstractContextManager[None]:
        return Lease(self._bucket, name)

    def is_held(self, name: str, expiry: float) -> bool:
        found = self._bucket.get(f"locks/{name}")
        return found is not None and found.age <= expiry

    def touch(self, name: str) -> None:
        self.write(f"used/{name}", b"")

    def open(self, name: str) -> Artifact:
        if (manifest := self.read(_manifest_of(name))) is None:
            raise MissingArtifactError(f"{MANIFEST} is missing")
        artifact = self._artifact(name, manifest)
        blobs = [f"blobs/{digest}" for digest in artifact.files.values()]
        sizes = map_in_threads(self._bucket.size, blobs)
        if None in sizes:
            raise DamagedArtifactError(f"{list(artifact.files)[sizes.index(None)]} is missing")
        return artifact

    def commit(self, name: str, sealed: Artifact, *, replace: bool) -> Artifact:
        manifest = (sealed.path / MANIFEST).read_bytes()
        # This record keeps gc from deleting old blobs that we reuse and nothing else refers to.
        self.write(upload := f"uploads/{uuid.uuid4().hex}", manifest)
        self.mark_in_use(name)
        by_digest = {digest: sealed.path / file for file, digest in sealed.files.items()}
        map_in_threads(lambda digest: self._upload(by_digest[digest], digest), by_digest)
        condition, existing = {} if replace else {"IfNoneMatch": "*"}, None
        while not existing and not self._bucket.put(_manifest_of(name), manifest, **condition):
            # A manifest is there already. Use its artifact, or replace it if that is damaged.
            present = self._bucket.get(_manifest_of(name))
            existing = self.find(name)
            condition = {"IfMatch": present.etag} if present else {"IfNoneMatch": "*"}
        self.remove(upload)
        if existing:
            return existing
        self.cache.add(name, manifest, sealed)
        return self._artifact(name, manifest)

    def fetch(self, artifact: RemoteArtifact, files: dict[str, str]) -> None:
        with self.cache.folder_for(artifact.name, artifact.manifest) as folder:
            map_in_threads(
                lambda f: self.cache.ensure_file(folder / f, files[f], self._download), files
            )

    def has_checkpoint(self, key_digest: str) -> bool:
        return bool(remote_checkpoints.complete_steps(self._bucket, key_digest))

    def push_checkpoint(self, checkpoint: Artifact) -> None:
        remote_checkpoints.push(self._bucket, checkpoint)

    def pull_checkpoint(self, checkpoints: Path) -> None:
        remote_checkpoints.pull(self._bucket, checkpoints)

    def drop_checkpoints(self, key_digest: str) -> None:
        self._bucket.delete(*self._bucket.list(f"checkpoints/{key_digest}"))

    def list_items(self) -> list[Item]:
        # Uploads are listed first, so a commit in progress shows up in at least one list.
        uploads = self._with_manifests("uploads")
        manifests = self._with_manifests("artifacts")
        blobs, use_marks = self._list("blobs"), self._list("used")
        items = []
        for record, (found, manifest) in (uploads | manifests).items():
            names = (f"blobs/{digest}" for digest in (manifest.files.values() if manifest else ()))
            contents = {record: found.size} | {n: blobs[n].size for n in names if n in blobs}
            if record in uploads:
                items.append(Item("attempts", record, found.modified, contents))
                continue
            name = record.removeprefix("artifacts/").removesuffix(f"/{MANIFEST}")
            used = max(found.modified, use_marks.pop(f"used/{name}", found).modified)
            items.append(Item("artifacts", name, used, contents | {f"used/{name}": 0}, manifest))
        owned = {name for item in items for name in item.contents}
        items += [
            Item("attempts", name, found.modified, {name: found.size})
            for name, found in (blobs | use_marks).items()
            if name not in owned
        ]
        by_key: dict[str, dict[str, ObjectInfo]] = defaultdict(dict)
        for name, found in self._list("checkpoints").items():
            by_key[name.split("/")[1]][name] = found
        for key, objects in by_key.items():
            used = max(found.modified for found in objects.values())
            items.append(Item("checkpoints", key, used, {n: f.size for n, f in objects.items()}))
        return items

    def free(self, items: Sequence[Item], contents: Collection[str]) -> None:
        self._bucket.delete(*sorted(contents))  # Sorted, manifests go before their blobs.

    def _artifact(self, name: str, manifest: bytes) -> RemoteArtifact:
        files = Manifest.parse(manifest, f"{self.location}/artifacts/{name}").files
        return RemoteArtifact(self.root / "artifacts" / name, files, manifest, self)

    def _upload(self, file: Path, digest: str) -> None:
        if self._bucket.size(f"blobs/{digest}") != file.stat().st_size:
            self._bucket.upload(file, f"blobs/{digest}")

    def _download(self, digest: str, file: Path) -> None:
        # Try twice, so that one corrupted transfer does not make us delete a good blob.
        for _ in range(2):
            if self._bucket.download(f"blobs/{digest}", file) and digest_file(file) == digest:
                return
        with suppress(RunError):
            self.remove(f"blobs/{digest}")  # Artifacts with this file become cache misses.
        raise RunError(
            f"{self.location}/blobs/{digest} is missing or damaged. "
            "Run again, and the step that made it is recomputed."
        )

    def _list(self, folder: str) -> dict[str, ObjectInfo]:
        found = self._bucket.list(folder)
        return {name: info for name, info in found.items() if is_store_path(name)}

    def _with_manifests(self, folder: str) -> dict[str, tuple[ObjectInfo, Manifest | None]]:
        listed = self._list(folder)
        manifests = map_in_threads(lambda name: manifest_or_none(self.read(name), name), listed)
        return dict(zip(listed, zip(listed.values(), manifests, strict=True), strict=True))


def _manifest_of(name: str) -> str:
    return f"artifacts/{name}/{MANIFEST}"
