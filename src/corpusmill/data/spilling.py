"""Partitioning more rows than fit in memory into buckets on disk."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa


def partition(
    tables: Iterable[tuple[pa.Table, np.ndarray]], folder: Path
) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Take tables with a bucket number for each row, and yield the buckets in ascending order.

    A bucket keeps its rows in input order. Its file is deleted once it has been read.
    """
    writers = {}
    with ExitStack() as files:
        for table, buckets in tables:
            order = np.argsort(buckets, kind="stable")
            ordered = table.take(order)
            for bucket, start, size in zip(
                *np.unique(buckets[order], return_index=True, return_counts=True), strict=True
            ):
                if bucket not in writers:
                    file = files.enter_context(pa.OSFile(str(folder / f"{bucket}.arrow"), "wb"))
                    writers[bucket] = files.enter_context(pa.ipc.new_stream(file, table.schema))
                writers[bucket].write(ordered.slice(start, size))
    for bucket in sorted(writers):
        yield int(bucket), _read(folder / f"{bucket}.arrow")


def _read(bucket: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(bucket)) as file:
        for batch in pa.ipc.open_stream(file):
            yield pa.Table.from_batches([batch])
    bucket.unlink()
