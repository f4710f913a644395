"""Exact answers about the length of texts in tokens, from tokenizing only those that matter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.languages import Languages
from corpusmill.tokenizer.encoding import encode_sources, encode_targets

# Special tokens, a language code, and the space that some tokenizers put before a text.
_EXTRA_TOKENS = 8
_BATCH_TEXTS = 256


def most_tokens(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """An upper bound for each text: a token takes at least a byte, after normalisation too."""
    texts = pc.fill_null(texts, "")
    sizes = np.array(pc.binary_length(texts), np.int64)
    if len(wide := np.flatnonzero(np.invert(pc.string_is_ascii(texts)))):
        decomposed = pc.binary_length(pc.utf8_normalize(texts.take(wide), "NFKD"))
        sizes[wide] = np.maximum(sizes[wide], decomposed)
    return sizes + _EXTRA_TOKENS


@dataclass(frozen=True)
class TokenCounter:
    """Counts as the model is given them, with special tokens. Two columns are a pair of texts."""

    tokenizer: Any
    side: str = "source"
    languages: Languages | None = None
    translates: bool = False
    """Whether texts are framed for an encoder-decoder, which may need their language."""

    def too_long(self, columns: Sequence[Any], limit: int) -> np.ndarray:
        """For each row, whether it has more than `limit` tokens."""
        bounds = sum(map(most_tokens, columns), np.zeros(len(columns[0]), np.int64))
        flags = bounds > limit
        doubtful = np.flatnonzero(flags)
        for start in range(0, len(doubtful), _BATCH_TEXTS):
            rows = doubtful[start : start + _BATCH_TEXTS]
            flags[rows] = self._count(columns, rows) > limit
        return flags

    def measure(self, columns: Sequence[Any], limit: int, longest: int) -> np.ndarray:
        """Each row's tokens, or 0 where it is neither over `limit` nor the longest within it.

        `longest` is the length to beat, from earlier rows. It is at most `limit`.
        """
        bounds = sum(map(most_tokens, columns), np.zeros(len(columns[0]), np.int64))
        counts, order = np.zeros_like(bounds), np.argsort(-bounds, kind="stable")
        for start in range(0, len(order), _BATCH_TEXTS):
            rows = order[start : start + _BATCH_TEXTS]
            if not len(rows := rows[bounds[rows] > longest]):
                break
            counts[rows] = found = self._count(columns, rows)
            longest = found[found <= limit].max(initial=longest)
        return counts

    def _count(self, columns: Sequence[Any], rows: np.ndarray) -> np.ndarray:
        texts = [pc.fill_null(column.take(rows), "").to_pylist() for column in columns]
        if self.translates:
            encode = encode_targets if self.side == "target" else encode_sources
            ids = encode(self.tokenizer, texts[0], self.languages)
        else:
            ids = self.tokenizer(*texts, return_attention_mask=False, verbose=False)["input_ids"]
        return np.array([len(row) for row in ids])
