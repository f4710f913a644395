"""Base classes for transforms that need only one small method."""

from abc import abstractmethod
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.transforms import columns
from corpusmill.transforms.base import Context, Transform


class TextTransform(Transform):
    """Changes each text on both sides, each of `tokens`, and the content of each message."""

    breaks = ("answers",)

    @abstractmethod
    def change(self, text: str) -> str:
        """Return the new text. `text` never contains special tokens from earlier transforms."""

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        before = rows
        rewrite = columns.each_text(columns.around_markers(self.change, context.markers))
        for role in columns.roles_with_words(rows):
            rows = columns.rewrite_role(rows, role, rewrite)
        context.statistics["changed"] += columns.count_changed(before, rows)
        return rows


class RowTransform(Transform):
    """Changes or drops one row at a time. It must keep the row's roles consistent."""

    breaks = ()

    @abstractmethod
    def change(self, row: dict[str, Any], random: Random | None) -> dict[str, Any] | None:
        """The new row, or None to drop it. In `predict`, `row` has the source side only.

        `random` is the row's own generator in training if `is_random`, and None otherwise.
        """

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        roles = columns.roles_in(rows)
        seeds = context.random.seeds.tolist() if context.random and self.is_random else None
        results = [
            self.change(row, Random(seeds[number]) if seeds else None)
            for number, row in enumerate(rows.select(roles).to_pylist())
        ]
        # `change` may have edited a row in place before it chose to drop it.
        originals = rows.select(roles).to_pylist()
        merged = [old | (new or {}) for old, new in zip(originals, results, strict=True)]
        for role in roles:
            values = pa.array([row[role] for row in merged], rows[role].type)
            rows = columns.with_column(rows, role, values)
        context.statistics["changed"] += sum(map(dict.__ne__, originals, merged))
        return context.keep(rows, np.array([new is not None for new in results], bool))


class Filter(Transform):
    """Drops training and validation rows, a batch at a time."""

    breaks = ()
    at_inference = False

    @abstractmethod
    def keeps(self, rows: pa.Table) -> np.ndarray:
        """True for each row to keep."""

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        return context.keep(rows, np.asarray(self.keeps(rows), bool))
