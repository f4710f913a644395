"""Parquet, Arrow and ORC."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.corpora.columns import ColumnError, locate, plain_name, references, select
from corpusmill.corpora.formats import class_labels
from corpusmill.corpora.reader import NAMED_IDS, NO_LABEL, Batch, Reader

_BATCH_BYTES = 8 << 20
_BATCH_ROWS = 16_384


class ColumnarReader(Reader):
    unit = "row"
    has_class_names = True
    title: ClassVar[str]

    @abstractmethod
    def _read(self, stream: IO[bytes]) -> Iterator[Batch]: ...

    def batches(self) -> Iterator[Batch]:
        with self.file.open() as stream:
            try:
                yield from self._read(stream)
            except (pa.ArrowException, OSError) as error:
                problem = f"this is not a valid {self.title} file ({error})."
                raise self.fault(None, f"{problem} Copy or export it again.") from None

    def _names(self, schema: pa.Schema) -> list[str]:
        own = set(map(plain_name, schema.names))
        return [*schema.names, *(key for key in self.file.partitions if plain_name(key) not in own)]

    def _used(self, schema: pa.Schema, roles: Iterable[str] | None = None) -> list[str]:
        """The file's own columns that fill a role, or one of `roles`."""
        names = self._names(schema)
        if self.request.every_column and roles is None:
            return list(schema.names)
        try:
            columns = select(names, self.request).columns
        except ColumnError:
            if self.request.every_column:
                return []
            raise
        used = {
            names[located[0]]
            for role, column in columns.items()
            if roles is None or role in roles
            for reference in references(column)
            if (located := locate(reference, names))
        }
        return sorted(used & set(schema.names))

    def _batches(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
        used = self._used(schema)
        features = class_labels.features_of(schema)
        if self.request.verbatim:
            features = {}
            # A table without rows has its columns too.
            batches = chain([pa.RecordBatch.from_pylist([], schema)], batches)
        features = {name: features[name] for name in used if name in features}
        answers = self._used(schema, ("label", "tags", "target"))
        labelled = [name for name in answers if name in features]
        classes = [name for name in self._used(schema, ("label", "tags")) if name in features]
        for name in classes:
            if class_labels.keeps_ids(features[name], self.request.labels):
                del features[name]
        is_named = any(class_labels.has_words(features[n]) for n in classes if n in features)
        start = 1
        for batch in batches:
            lines = np.arange(start, start + len(batch))
            start += len(batch)
            batch.validate(full=True)
            for name in labelled:
                missing = class_labels.unlabelled(batch.column(name))
                if not missing.any():
                    continue
                if self.options.empty == "error":
                    problem = f"'{name}' is negative, which means no label. Set `empty: skip`."
                    raise self.fault(int(lines[missing][0]), problem)
                self.skipped[NO_LABEL] += int(missing.sum())
                batch, lines = batch.filter(pa.array(~missing)), lines[~missing]
            if is_named:
                self.changed[NAMED_IDS] += len(lines)
            yield self._batch(lines, self._names(schema), batch, features)

    def _batch(
        self, lines: np.ndarray, names: list[str], batch: pa.RecordBatch, features: dict[str, Any]
    ) -> Batch:
        def column(position: int) -> pa.Array:
            name = names[position]
            if name not in batch.schema.names:
                return pa.repeat(self.file.partitions[name], len(lines))
            values = batch.column(name)
            if pa.types.is_dictionary(values.type) and not self.request.verbatim:
                # Polars stores categories as string views, which pyarrow cannot look up.
                kinds = values.dictionary
                kinds = kinds.cast(pa.string()) if kinds.type == pa.string_view() else kinds
                values = kinds.take(values.indices)
            if name not in features:
                return values
            try:
                return class_labels.with_names(values, features[name])
            except KeyError as error:
                problem = f"'{name}' holds the id {error}, for which its ClassLabel has no name."
                raise self.fault(
                    None, f"{problem} Export it again, or set `labels.names`."
                ) from None

        return Batch(lines, names, column)


class ParquetReader(ColumnarReader):
    version = 2
    title = "Parquet"

    def _read(self, stream: IO[bytes]) -> Iterator[Batch]:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        schema, metadata = file.schema_arrow, file.metadata
        size = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
        rows = min(max(_BATCH_BYTES * metadata.num_rows // max(size, 1), 1), _BATCH_ROWS)
        used = self._used(schema)
        return self._batches(schema, file.iter_batches(rows, columns=used, use_threads=False))


class ArrowReader(ColumnarReader):
    """Arrow's file format, which is Feather, and its stream format, which `datasets` writes."""

    title = "Arrow"

    def _read(self, stream: IO[bytes]) -> Iterator[Batch]:
        signature = stream.read(6)
        stream.seek(0)
        if signature.startswith(b"FEA1"):
            raise self.fault(None, "this is Feather version 1. Save it as version 2 or Parquet.")
        if signature != b"ARROW1":
            reader = pa.ipc.open_stream(stream)
            return self._batches(reader.schema, _in_slices(reader))
        file = pa.ipc.open_file(stream)
        batches = map(file.get_batch, range(file.num_record_batches))
        return self._batches(file.schema, _in_slices(batches))


class OrcReader(ColumnarReader):
    title = "ORC"

    def _read(self, stream: IO[bytes]) -> Iterator[Batch]:
        from pyarrow import orc

        file = orc.ORCFile(stream)
        return self._batches(file.schema, _in_slices(map(file.read_stripe, range(file.nstripes))))


def _in_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        rows = min(max(_BATCH_BYTES * len(batch) // max(batch.nbytes, 1), 1), _BATCH_ROWS)
        yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))
