"""Dealing more rows than fit in memory into piles on disk."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa


def deal(
    tables: Iterable[tuple[pa.Table, np.ndarray]], folder: Path
) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Each table comes with the number of each row's pile. Yields the piles, lowest first.

    A pile has its rows in the order that they came in, and is gone once it has been read.
    """
    writers = {}
    with ExitStack() as files:
        for table, piles in tables:
            order = np.argsort(piles, kind="stable")
            ordered = table.take(order)
            for pile, start, size in zip(
                *np.unique(piles[order], return_index=True, return_counts=True), strict=True
            ):
                if pile not in writers:
                    file = files.enter_context(pa.OSFile(str(folder / f"pile-{pile}"), "wb"))
                    writers[pile] = files.enter_context(pa.ipc.new_stream(file, table.schema))
                writers[pile].write(ordered.slice(start, size))
    for pile in sorted(writers):
        yield int(pile), _read(folder / f"pile-{pile}")


def _read(pile: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(pile)) as file:
        for batch in pa.ipc.open_stream(file):
            yield pa.Table.from_batches([batch])
    pile.unlink()
