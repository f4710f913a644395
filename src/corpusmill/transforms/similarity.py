"""Dropping training pairs whose two texts differ in meaning."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from pydantic import Field

from corpusmill.config.training import ModelName
from corpusmill.data.roles import PASS_COLUMN
from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.docify import Docify

SCORE = f"{PASS_COLUMN}similarity"
"""The column in which the corpus pass gives each training pair's cosine similarity."""
MANY_DROPPED_HINT = (
    "Check that `similarity.model` knows both languages, and that a pair's texts should mean the "
    "same. If so, lower `similarity.min`"
)
_PAIRS = (("source", "target"), ("text", "text_pair"))


class Similarity(Transform):
    """Drops training pairs whose embeddings are less alike than `min`."""

    breaks = ()
    at_inference = False
    model_options = ("model",)

    model: ModelName = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """An encoder that knows both languages: a Hugging Face name, or a folder."""
    min: float = Field(default=0.45, ge=-1, le=1)
    """The lowest cosine similarity that is kept. The default suits the default model."""

    def usage_errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        if pair_in(roles) is None:
            return [
                "needs two texts in a row, source and target or text and text_pair, and these "
                f"rows have {', '.join(roles)}. Remove it, or give it to another corpus."
            ]
        if any(isinstance(other, Docify) for other in earlier):
            return ["scores single pairs, so it must come before 'docify'. Move it up."]
        if any(isinstance(other, Similarity) and other.model != self.model for other in earlier):
            return ["is listed with two models. Keep one for each corpus."]
        return []

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        # Only training rows have scores, and only until they are stored.
        if SCORE not in rows.column_names:
            return rows
        # A row without a score has NaN here, and is kept.
        kept = context.keep(rows, ~(np.asarray(rows[SCORE]) < self.min))
        if context.dropped is not None:
            scores = [f"{score:.3f}" for score in context.dropped[SCORE].to_pylist()]
            context.dropped = context.dropped.append_column("similarity", pa.array(scores))
        return kept


def pair_in(roles: Collection[str]) -> tuple[str, str] | None:
    """The two of these roles that are compared."""
    return next((pair for pair in _PAIRS if set(pair) <= set(roles)), None)
