"""Dropping rows that are too long, too short or duplicated."""

from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializerFunctionWrapHandler,
    model_serializer,
)

from corpusmill.data.hashing import row_hashes
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import (
    have_calls,
    roles_in,
    roles_with_words,
    with_column,
    word_counts,
)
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
                counts = word_counts(rows, role, upper_bound=True)
                keep &= (counts >= limit) | ((counts == 0) & have_calls(rows, role))
        return keep


class Dedupe(Transform):
    """Drops rows that are exact duplicates of an earlier row, or with `near` almost so."""

    breaks = ()
    at_inference = False

    near: float | None = Field(None, ge=0.5, le=1, strict=True)
    """Also drop training rows that are at least this similar to an earlier one, such as 0.8."""

    @model_serializer(mode="wrap")
    def _without_unset_near(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a plain `dedupe` has the cache key that it had before `near` existed."""
        options: dict[str, Any] = serialize(self)
        if self.near is None:
            options.pop("near", None)
        return options

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        # Duplicates span batches, so this only adds hashes. The transform step drops the rows.
        if context.random:
            return rows
        roles = roles_in(rows)
        if self.near:
            columns = [rows[role].combine_chunks() for role in roles]
            as_they_are = pa.StructArray.from_arrays(columns, roles)
            rows = with_column(rows, compared_column(context.position), as_they_are)
        return with_column(rows, f"_dedupe_{context.position}", pa.array(row_hashes(rows, roles)))


def compared_column(position: int) -> str:
    """The column in which `dedupe.near` keeps the roles, because later transforms change them."""
    return f"_dedupe_{position}_rows"
