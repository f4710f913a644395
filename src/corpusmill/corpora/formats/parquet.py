"""Parquet."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.corpora.columns import locate, references, select
from corpusmill.corpora.reader import Batch, Reader

_BATCH_BYTES = 8 << 20


class ParquetReader(Reader):
    unit = "row"

    def batches(self) -> Iterator[Batch]:
        with self.file.open() as stream:
            try:
                file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                yield from self._batches(file)
            except (pa.ArrowException, OSError) as error:
                raise self.fault(
                    None, f"this is not a valid Parquet file ({error}). Copy or export it again."
                ) from None

    def _batches(self, file: pq.ParquetFile) -> Iterator[Batch]:
        names = file.schema_arrow.names
        used = {
            names[located[0]]
            for column in select(names, self.request).columns.values()
            for reference in references(column)
            if (located := locate(reference, names))
        }
        if self.request.every_column:
            used = set(names)
        metadata = file.metadata
        size = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
        rows = min(max(_BATCH_BYTES * metadata.num_rows // max(size, 1), 1), 16_384)
        start = 1
        for batch in file.iter_batches(rows, columns=sorted(used), use_threads=False):
            batch.validate(full=True)
            yield _batch(start, names, batch)
            start += len(batch)


def _batch(start: int, names: list[str], batch: pa.RecordBatch) -> Batch:
    def column(position: int) -> pa.Array:
        values = batch.column(names[position])
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values

    return Batch(np.arange(start, start + len(batch)), names, column)
