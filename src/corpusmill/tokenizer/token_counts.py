"""Checking token lengths exactly, while only tokenizing the texts that could be too long."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.languages import Languages
from corpusmill.tokenizer.encoding import encode

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Special tokens, a language code, and the space that some tokenizers put before a text.
_EXTRA_TOKENS = 8
_BATCH_TEXTS = 256


def token_upper_bound(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """An upper bound on each text's tokens: its size in bytes, before or after normalisation."""
    texts = pc.fill_null(texts, "")
    sizes = np.array(pc.binary_length(texts), np.int64)
    if len(non_ascii := np.flatnonzero(np.invert(pc.string_is_ascii(texts)))):
        decomposed = pc.binary_length(pc.utf8_normalize(texts.take(non_ascii), "NFKD"))
        sizes[non_ascii] = np.maximum(sizes[non_ascii], decomposed)
    return sizes + _EXTRA_TOKENS


@dataclass(frozen=True)
class TokenCounter:
    """Counts tokens including special tokens. Two columns are encoded as a text pair."""

    tokenizer: "PreTrainedTokenizerBase"
    side: str = "source"
    languages: Languages | None = None
    translates: bool = False
    """Whether texts are encoded for an encoder-decoder, which may add language codes."""

    def too_long(self, columns: Sequence[pa.Array], limit: int) -> np.ndarray:
        """For each row, whether it has more than `limit` tokens."""
        return self.measure(columns, limit, longest=limit) > limit

    def measure(self, columns: Sequence[pa.Array], limit: int, longest: int) -> np.ndarray:
        """Each row's token count, or 0 if it can be neither over `limit` nor the longest under it.

        `longest` is the greatest length within `limit` among earlier rows.
        """
        bounds = sum(map(token_upper_bound, columns), np.zeros(len(columns[0]), np.int64))
        counts, order = np.zeros_like(bounds), np.argsort(-bounds, kind="stable")
        for start in range(0, len(order), _BATCH_TEXTS):
            rows = order[start : start + _BATCH_TEXTS]
            rows = rows[bounds[rows] > longest]
            if not len(rows):
                break
            counts[rows] = found = self._count(columns, rows)
            longest = found[found <= limit].max(initial=longest)
        return counts

    def _count(self, columns: Sequence[pa.Array], rows: np.ndarray) -> np.ndarray:
        texts = [pc.fill_null(column.take(rows), "").to_pylist() for column in columns]
        if self.translates:
            ids = encode(self.tokenizer, texts[0], self.languages, side=self.side)
        else:
            ids = self.tokenizer(*texts, return_attention_mask=False, verbose=False)["input_ids"]
        return np.array([len(row) for row in ids])
