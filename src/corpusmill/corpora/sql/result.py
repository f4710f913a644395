"""The stored copy of a query's result: a Parquet file in which each row is one JSON array.

JSON, because a column of SQLite or of JSON values has no single type.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.reader import RECORDS_IN_A_BATCH, Batch, Reader, batch_of_rows, chunks
from corpusmill.store import Store

FORMAT_VERSION = 1
ROWS = "rows.parquet"
_BYTES = "\0bytes"
"""The key under which bytes that are not UTF-8 are kept, in hexadecimal."""


class QueryResult(BaseModel, frozen=True, defer_build=True):
    """The rows that a query gave for one run."""

    query: str
    """A digest of the query and its variable's name."""
    digest: str
    """A digest of the column names and the rows."""
    artifact: str
    size: int
    is_ordered: bool
    """Whether the query has an ORDER BY, so that neighbouring rows can belong together."""


@dataclass(frozen=True, repr=False, kw_only=True)
class ResultFile(DataFile):
    """A stored result in the place of a data file. `location` is only the name that is shown."""

    result: QueryResult

    @property
    def _local(self) -> Path:
        return Store.from_environment().open(self.result.artifact).fetch(ROWS)

    @property
    def compression(self) -> None:
        return None

    def digest(self) -> str:
        return self.result.digest

    def needs_copy(self, digest: str) -> bool:
        return False

    def stamp(self) -> str:
        return self.result.digest

    def size(self) -> int:
        return self.result.size


def _plain(cell: Any) -> Any:
    """A cell that JSON has no type for, as the text that a Parquet file's cell would give."""
    if isinstance(cell, bytes | bytearray | memoryview):
        try:
            return bytes(cell).decode()
        except UnicodeDecodeError:
            return {_BYTES: cell.hex()}  # It is an error only if a role uses the column.
    if isinstance(cell, datetime) and cell.tzinfo and datetime.min.year < cell.year < 9999:
        return str(cell.astimezone(UTC))  # The session's time zone must not change the digest.
    return str(cell)


_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain)


def encode_row(row: Sequence[Any]) -> str:
    text = _ENCODER.encode(tuple(row))
    # A JSON column can hold half of a surrogate pair, which only an escape can store.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _restore_bytes(record: dict[str, Any]) -> Any:
    return bytes.fromhex(record[_BYTES]) if _BYTES in record else record


def write_result(names: Sequence[str], rows: Iterable[str], file: IO[bytes]) -> tuple[str, int]:
    """Write the encoded rows. Returns their digest, and their size in bytes."""
    metadata = {"format": str(FORMAT_VERSION), "columns": json.dumps(list(names))}
    schema = pa.schema({"row": pa.large_string()}, metadata)
    digest, size = hashlib.sha256(metadata["columns"].encode()), 0
    options = {"use_dictionary": False, "write_statistics": False, "compression": "lz4"}
    with pq.ParquetWriter(file, schema, **options) as writer:
        for chunk in chunks(rows):
            encoded = "".join(chunk).encode()
            digest.update(encoded)
            size += len(encoded)
            writer.write_table(pa.table([chunk], schema=schema))
    return digest.hexdigest(), size


class ResultReader(Reader):
    unit = "row"
    file: ResultFile

    def batches(self) -> Iterator[Batch]:
        with self.file.open() as stream:
            stored = pq.ParquetFile(stream, pre_buffer=False)
            names, start = json.loads(stored.schema_arrow.metadata[b"columns"]), 1
            for batch in stored.iter_batches(RECORDS_IN_A_BATCH, use_threads=False):
                arrays = ",".join(batch["row"].to_pylist())
                rows = json.loads(f"[{arrays}]", object_hook=_restore_bytes)
                yield batch_of_rows(start, names, rows)
                start += len(rows)
