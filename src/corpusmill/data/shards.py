"""Splitting a stream of rows into shards, and reading and writing shard files."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.data.roles import JOINED_INPUTS, PASS_COLUMN
from corpusmill.store import Artifact

# Appended rows redo at most one old shard: 2% of a million rows.
SHARD_ROWS = 20_000
_SHARD_BYTES = 32 << 20


class RawShard(NamedTuple):
    """One shard of an ingested corpus."""

    corpus: str
    origin: tuple[str, int]
    """The split that the recipe lists its file under, and the file's position there."""
    artifact: Artifact
    name: str
    digest: str
    passes: tuple[Artifact, ...] = ()
    """The results of the corpus passes that have columns for its rows, under the same `name`."""

    @property
    def path(self) -> Path:
        return self.artifact.fetch(self.name)

    @property
    def paths(self) -> list[Path]:
        """For `read_joined`: its own file, then those of the passes."""
        return [each.fetch(self.name) for each in (self.artifact, *self.passes)]

    @property
    def digests(self) -> dict[str, str]:
        """For cache keys: the digest of each of its `paths`."""
        added = {f"pass {number}": each.files[self.name] for number, each in enumerate(self.passes)}
        return {"rows": self.digest, **added}


def cut(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Regroup rows into shards. Appending rows does not move the boundaries of earlier shards."""
    pending: list[pa.Table] = []
    pending_rows = pending_bytes = 0
    for table in tables:
        if pending and table.schema != pending[0].schema:  # Labels can turn into lists.
            yield pa.concat_tables(pending)
            pending, pending_rows, pending_bytes = [], 0, 0
        pending.append(table)
        pending_rows += len(table)
        pending_bytes += table.nbytes
        while pending_rows >= SHARD_ROWS or pending_bytes > 2 * _SHARD_BYTES:
            rows = pa.concat_tables(pending)
            size = min(SHARD_ROWS, len(rows))
            while size > 1 and rows.slice(0, size).nbytes > _SHARD_BYTES:
                size //= 2
            yield rows.slice(0, size)
            pending = [rows.slice(size)] if size < len(rows) else []
            pending_rows, pending_bytes = len(rows) - size, sum(each.nbytes for each in pending)
    if pending_rows:
        yield pa.concat_tables(pending)


def digest_rows(rows: pa.Table) -> str:
    # `take` copies, so that other rows in a slice's shared buffers do not affect the digest.
    batch = rows.take(np.arange(len(rows))).combine_chunks().to_batches()[0]
    digest = hashlib.sha256(batch.schema.serialize())
    digest.update(batch.serialize())
    return digest.hexdigest()


def write_shard(rows: pa.Table, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # One chunk, because Parquet pages follow chunks and equal rows must give equal bytes.
    pq.write_table(
        rows.combine_chunks(), path, use_dictionary=False, write_statistics=False, compression="lz4"
    )


def read_shard(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns=columns, use_threads=False)


def read_joined(paths: Sequence[Path]) -> pa.Table:
    """Files with the same rows, side by side. A later file's column replaces an earlier one's."""
    tables = map(read_shard, paths)
    return pa.table({name: table[name] for table in tables for name in table.column_names})


def without_pass_columns(rows: pa.Table) -> pa.Table:
    return rows.select([name for name in rows.column_names if not name.startswith(PASS_COLUMN)])


def input_hashes(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The hash of every input that went into a file's rows, and the row that holds each."""
    if JOINED_INPUTS in pq.read_schema(path).names:
        joined = read_shard(path, [JOINED_INPUTS])[JOINED_INPUTS].combine_chunks()
        return np.asarray(joined.flatten()), np.asarray(joined.value_parent_indices())
    hashes = np.asarray(read_shard(path, ["_input"])["_input"])
    return hashes, np.arange(len(hashes))


def count_rows(path: Path) -> int:
    return int(pq.read_metadata(path).num_rows)


def roles_only(rows: pa.Table) -> pa.Table:
    """The rows without the internal `_...` columns."""
    return rows.select([name for name in rows.column_names if not name.startswith("_")])
