"""Writing Parquet. Any row can change a column's type, so the rows wait on disk until then."""

import pickle
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.api.tables.cells import cell_text, python_values
from corpusmill.api.tables.writers import Writer
from corpusmill.corpora.reader import Values

_ROW_GROUP_BYTES = 8 << 20
_NO_COMMON_TYPE = (pa.ArrowException, OverflowError, UnicodeError, TypeError)


class ParquetWriter(Writer):
    def __init__(self, stream: IO[bytes], names: Sequence[str]) -> None:
        super().__init__(stream, names)
        # Beside the output, because the usual folder for temporary files may be in memory.
        self._waiting = tempfile.TemporaryFile(dir=Path(stream.name).parent)  # noqa: SIM115
        self._batch_count = 0
        self._types: list[pa.DataType | None] = [pa.null()] * len(names)
        """None for a column whose values have no type in common. It is written as text."""

    def write(self, columns: Sequence[Values], is_untyped: bool) -> None:
        self._types = list(map(_common_type, self._types, columns))
        # A slice would be pickled with all of the array that it is cut from.
        compact = [pa.concat_arrays([c]) if isinstance(c, pa.Array) else c for c in columns]
        pickle.dump(compact, self._waiting)
        self._batch_count += 1

    def finish(self) -> None:
        for columns in self._batches():
            self._types = list(map(_if_it_fits, self._types, columns))
        types = (pa.string() if kind is None else kind for kind in self._types)
        schema = pa.schema(zip(self.names, types, strict=True))
        with pq.ParquetWriter(self.stream, schema) as writer:
            group = schema.empty_table()
            for columns in self._batches():
                table = pa.table(list(map(_array, self._types, columns)), schema=schema)
                group = pa.concat_tables([group, table]) if len(group) else table
                if group.nbytes >= _ROW_GROUP_BYTES:
                    writer.write_table(group)
                    group = schema.empty_table()
            if len(group):
                writer.write_table(group)

    def close(self) -> None:
        self._waiting.close()

    def _batches(self) -> Iterator[list[Values]]:
        self._waiting.seek(0)
        return (pickle.load(self._waiting) for _ in range(self._batch_count))


def _common_type(so_far: pa.DataType | None, values: Values) -> pa.DataType | None:
    if so_far is None:
        return None
    try:
        if not isinstance(values, pa.Array):
            # Arrow would make a number of `true` beside 1.5, and bytes of a text beside bytes.
            kinds = set(map(type, values)) - {type(None)}
            if len(kinds) > 1 and kinds != {int, float}:
                return None
            values = pa.array(values)
        schemas = [pa.schema([("", kind)]) for kind in (so_far, values.type)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except _NO_COMMON_TYPE:
        return None


def _if_it_fits(kind: pa.DataType | None, values: Values) -> pa.DataType | None:
    """A float cannot hold every integer, and Parquet has no record without fields."""
    # Many programs refuse the type of a column that has only nulls.
    if kind is None or kind == pa.null() or "struct<>" in str(kind):
        return None
    try:
        _array(kind, values)
    except _NO_COMMON_TYPE:
        return None
    return kind


def _array(kind: pa.DataType | None, values: Values) -> pa.Array:
    if kind is None:
        texts = [None if value is None else cell_text(value) for value in python_values(values)]
        return pa.array(texts, pa.string())
    if isinstance(values, pa.Array):
        return values if values.type == kind else values.cast(kind)
    return pa.array(values, kind)
