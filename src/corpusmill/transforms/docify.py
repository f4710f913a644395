"""Joining neighbouring rows, so that a model sees sentences in their context."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeInt, PositiveInt

from corpusmill.data.roles import JOINED_INPUTS
from corpusmill.transforms.base import Context, Transform, name_of
from corpusmill.transforms.columns import roles_in, with_column, word_counts
from corpusmill.transforms.filters import Dedupe
from corpusmill.utils.errors import InputError
from corpusmill.vocab.words import plain_text

_NEWLINE = "｟newline｠"
_JOINABLE = ("source", "target", "text")


def _role_error(roles: Sequence[str]) -> str | None:
    others = [role for role in roles if role not in _JOINABLE]
    return f"cannot join rows that have {others[0]}. Remove it." if others else None


def _joined_inputs(rows: pa.Table, firsts: np.ndarray) -> pa.Array:
    """Each document's input hashes, which are needed to detect overlap with the test set."""
    bounds = np.append(firsts, len(rows))
    if JOINED_INPUTS not in rows.column_names:
        return pa.ListArray.from_arrays(bounds, rows["_input"].combine_chunks())
    earlier = rows[JOINED_INPUTS].combine_chunks()
    return pa.ListArray.from_arrays(earlier.offsets.take(bounds), earlier.values)


class Docify(Transform):
    """Joins neighbouring rows with `｟newline｠`. A row with an empty text is never joined."""

    version = 2
    at_inference = False

    doc_length: PositiveInt = 200
    """Maximum number of tokens in a joined source or target."""
    max_context: NonNegativeInt = 1
    """Maximum number of following rows that are appended to a row."""

    def specials(self, side: str) -> list[str]:
        return [_NEWLINE]

    def usage_errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        # A task may allow these roles without the corpus having them, so `apply` checks them.
        if error := _role_error([r for r in roles if r not in ("features", "messages", "tools")]):
            return [error]
        return [
            f"joins rows, so it must come before '{name_of(other)}'. Move it up."
            for other in earlier
            if other.is_random or isinstance(other, Dedupe)
        ]

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        roles = roles_in(rows)
        if error := _role_error(roles):
            raise InputError(f"data.{context.corpus}: The transform 'docify' {error}")
        firsts = self._first_rows(np.stack([word_counts(rows, role) for role in roles], axis=1))
        documents = rows.take(firsts)
        for role in roles:
            texts = pa.ListArray.from_arrays(np.append(firsts, len(rows)), plain_text(rows, role))
            documents = with_column(documents, role, pc.binary_join(texts, f" {_NEWLINE} "))
        if "_input" in rows.column_names:
            documents = with_column(documents, JOINED_INPUTS, _joined_inputs(rows, firsts))
        context.statistics["merged"] += len(rows) - len(firsts)
        return documents

    def _first_rows(self, lengths: np.ndarray) -> np.ndarray:
        firsts = []
        totals: list[int] = []
        slots = 0
        for number, row in enumerate(lengths.tolist()):
            if slots and all(row):
                totals = [total + 1 + length for total, length in zip(totals, row, strict=True)]
                if max(totals) <= self.doc_length:
                    slots -= 1
                    continue
            firsts.append(number)
            totals, slots = row, self.max_context if all(row) else 0
        return np.array(firsts, np.int64)
