"""What each recipe has read, as hashes without text. `forget` compares them with the source.

The hashes come from the ingested shards. Before gc or `forget` deletes those, it records them.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.config.sections import SPLITS
from corpusmill.data.prepared import COLLECTION
from corpusmill.data.shards import read_shard
from corpusmill.preprocessing.must_pass import MUST_PASS
from corpusmill.preprocessing.row_records import hash_rows
from corpusmill.steps.gc_history import Request
from corpusmill.store import Artifact, Store
from corpusmill.store.artifact import MANIFEST, DamagedArtifactError
from corpusmill.store.backend import manifest_or_none
from corpusmill.utils.digests import digest_json

MUST_PASS_ROWS = "promote.must_pass"
"""In the place of a corpus's name."""

_FOLDER = "readings"
_HASHES = "row-hashes"
# These lack the erased rows. They are kept apart, as a restored source gives the whole shard again.
_REMAINING_HASHES = "remaining-row-hashes"


class Reading(NamedTuple):
    """One corpus as an ingest step has read it, or the must-pass rows of a transform step."""

    recipe: str
    corpus: str
    digest: str
    """That of the artifact, which an MLflow run has as a tag, such as `digest.ingest CORPUS`."""
    artifact: str
    settings: dict[str, Any]
    """Those of the artifact's key: the roles and the read options."""
    shards: dict[str, str]
    """The digest of each Parquet file, by its name in the artifact."""

    @property
    def record(self) -> str:
        return f"{_FOLDER}/{digest_json([self.recipe, self.corpus, self.artifact])[:32]}.json"

    def hashes_record(self, shard: str, folder: str = _HASHES) -> str:
        return f"{folder}/{digest_json([self.recipe, self.shards[shard]])[:32]}.npy"


def stored_file(store: Store, artifact: str, name: str) -> Path:
    """One file of an artifact. This neither marks it as used nor waits for gc."""
    if store.backend.cache:
        return store.backend.open(artifact).fetch(name)
    return store.root / "artifacts" / artifact / name


def hashes_of_file(store: Store, artifact: str, name: str) -> np.ndarray | None:
    """The `hash_rows` of a stored Parquet file; None if it is gone or damaged."""
    with suppress(OSError, DamagedArtifactError, pa.ArrowException):
        return hash_rows(read_shard(stored_file(store, artifact, name)))
    return None


class Readings:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._hashed: dict[str, np.ndarray] = {}

    def stored(self, requests: Iterable[Request]) -> Iterator[Reading]:
        """The readings of those requests whose artifact is still there."""
        for request in requests:
            step, _, corpus = request.step.partition(" ")
            if step not in ("ingest", "transform"):
                continue
            content = self._store.backend.read(f"artifacts/{request.artifact}/{MANIFEST}")
            if (manifest := manifest_or_none(content, request.artifact)) is None:
                continue
            files = Artifact(Path(request.artifact), manifest.files)
            if shards := files.under(*SPLITS, COLLECTION) if corpus else files.under(MUST_PASS):
                yield Reading(
                    recipe=request.recipe,
                    corpus=corpus or MUST_PASS_ROWS,
                    digest=files.digest(),
                    artifact=request.artifact,
                    settings=dict(manifest.key["settings"]) if corpus else {},
                    shards=shards,
                )

    def recorded(self) -> list[Reading]:
        found = map(self._store.backend.read_fields, self._store.backend.records(_FOLDER))
        return [Reading(*(fields[name] for name in Reading._fields)) for fields in found if fields]

    def of_shard(self, reading: Reading, shard: str) -> np.ndarray | None:
        """The `hash_rows` of a reading's shard, from the shard itself or else from its record."""
        digest = reading.shards[shard]
        if digest in self._hashed:
            return self._hashed[digest]
        if (found := hashes_of_file(self._store, reading.artifact, shard)) is not None:
            self._hashed[digest] = found
            return found
        for folder in (_HASHES, _REMAINING_HASHES):
            if content := self._store.backend.read(reading.hashes_record(shard, folder)):
                return np.asarray(np.load(io.BytesIO(content)))
        return None

    def record(self, readings: Iterable[Reading]) -> None:
        """Keep the hashes of readings whose shards are about to be deleted."""
        written = set(self._store.backend.records(_HASHES))
        for reading in readings:
            for shard in reading.shards:
                record = reading.hashes_record(shard)
                if record not in written:
                    hashes = hashes_of_file(self._store, reading.artifact, shard)
                    if hashes is not None:
                        self._write_hashes(record, hashes)
                        written.add(record)
            self._write_reading(reading)

    def record_without(
        self, readings: Iterable[Reading], is_erased: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Like `record`, but keep no hash of an erased row."""
        written = set()
        for reading in readings:
            for shard in reading.shards:
                record = reading.hashes_record(shard, _REMAINING_HASHES)
                if record not in written and (hashes := self.of_shard(reading, shard)) is not None:
                    self._write_hashes(record, hashes[~is_erased(hashes)])
                    self._store.backend.remove(reading.hashes_record(shard))
                    written.add(record)
            self._write_reading(reading)

    def _write_reading(self, reading: Reading) -> None:
        self._store.backend.write_fields(reading.record, **reading._asdict())

    def _write_hashes(self, record: str, hashes: np.ndarray) -> None:
        content = io.BytesIO()
        np.save(content, hashes)
        self._store.backend.write(record, content.getvalue())
