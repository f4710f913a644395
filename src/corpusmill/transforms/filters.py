"""Dropping rows by their length, and repeats."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt

from corpusmill.data.hashing import row_hashes
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import roles_in, with_column, word_counts, worded_roles
from corpusmill.transforms.simple import Filter


def _lengths(
    rows: pa.Table, source: int, target: int, *, at_most: bool = False
) -> Iterator[tuple[np.ndarray, int]]:
    """The token counts of each role, with the limit of its side."""
    for side, limit in (("source", source), ("target", target)):
        for role in worded_roles(rows, side):
            yield word_counts(rows, role, at_most=at_most), limit


class FilterTooLong(Filter):
    """Drops rows in which a text has more tokens than its side allows."""

    version = 2

    src_seq_length: PositiveInt = 200
    """The most tokens in a source text."""
    tgt_seq_length: PositiveInt = 200
    """The most tokens in a target text."""

    def keeps(self, rows: pa.Table) -> np.ndarray:
        keep = np.ones(rows.num_rows, bool)
        for lengths, limit in _lengths(rows, self.src_seq_length, self.tgt_seq_length):
            keep &= lengths <= limit
        return keep


class FilterTooShort(Filter):
    """Drops rows in which a text has fewer tokens than its side needs."""

    version = 2

    src_seq_length: NonNegativeInt = 1
    """The fewest tokens in a source text."""
    tgt_seq_length: NonNegativeInt = 1
    """The fewest tokens in a target text."""

    def keeps(self, rows: pa.Table) -> np.ndarray:
        keep = np.ones(rows.num_rows, bool)
        for lengths, limit in _lengths(
            rows, self.src_seq_length, self.tgt_seq_length, at_most=True
        ):
            keep &= lengths >= limit
        return keep


class Dedupe(Transform):
    """Drops rows that repeat an earlier row in every role."""

    breaks = ()
    at_inference = False

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        # A batch cannot tell what other batches hold, so the transform step does the dropping.
        if context.random:
            return rows
        hashes = pa.array(row_hashes(rows, roles_in(rows)))
        return with_column(rows, f"_dedupe_{context.position}", hashes)
