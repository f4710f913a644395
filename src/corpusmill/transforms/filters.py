"""Dropping rows that are too long, too short or duplicated."""

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt

from corpusmill.data.hashing import row_hashes
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import roles_in, roles_with_words, with_column, word_counts
from corpusmill.transforms.simple import Filter


class FilterTooLong(Filter):
    """Drops rows whose source or target has too many tokens."""

    version = 2

    src_seq_length: PositiveInt = 200
    """Maximum number of tokens in a source text."""
    tgt_seq_length: PositiveInt = 200
    """Maximum number of tokens in a target text."""

    def keeps(self, rows: pa.Table) -> np.ndarray:
        keep = np.ones(rows.num_rows, bool)
        for side, limit in (("source", self.src_seq_length), ("target", self.tgt_seq_length)):
            for role in roles_with_words(rows, side):
                keep &= word_counts(rows, role) <= limit
        return keep


class FilterTooShort(Filter):
    """Drops rows whose source or target has too few tokens."""

    version = 2

    src_seq_length: NonNegativeInt = 1
    """Minimum number of tokens in a source text."""
    tgt_seq_length: NonNegativeInt = 1
    """Minimum number of tokens in a target text."""

    def keeps(self, rows: pa.Table) -> np.ndarray:
        keep = np.ones(rows.num_rows, bool)
        for side, limit in (("source", self.src_seq_length), ("target", self.tgt_seq_length)):
            for role in roles_with_words(rows, side):
                keep &= word_counts(rows, role, upper_bound=True) >= limit
        return keep


class Dedupe(Transform):
    """Drops rows that are exact duplicates of an earlier row."""

    breaks = ()
    at_inference = False

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        # Duplicates span batches, so this only adds hashes. The transform step drops the rows.
        if context.random:
            return rows
        hashes = pa.array(row_hashes(rows, roles_in(rows)))
        return with_column(rows, f"_dedupe_{context.position}", hashes)
