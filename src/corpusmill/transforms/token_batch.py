"""Editing the tokens of a batch while preserving the white space between them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from corpusmill.transforms.ragged import positions, sum_by_row
from corpusmill.vocab.words import Words, byte_offsets, offsets_of, strings

# The pool always starts with these two strings.
_EMPTY, _SPACE = 0, 1


@dataclass(frozen=True)
class TokenBatch:
    """Tokens as indices into one pool of strings, so that an edit only changes integer arrays."""

    pool: pa.Array
    tokens: np.ndarray
    gaps: np.ndarray
    """The white space before each token."""
    counts: np.ndarray
    """How many tokens each row has."""
    margins: tuple[np.ndarray, np.ndarray]
    """The text before each row's first token, and after its last."""

    @classmethod
    def of(cls, words: Words, chosen: np.ndarray | None = None) -> Self:
        """Words where the mask `chosen` is false count as white space, so edits skip them."""
        word_edges, counts = words.word_edges, words.counts
        if chosen is not None:
            word_edges, counts = word_edges[chosen.repeat(2)], sum_by_row(chosen, counts)
        offsets, rows = offsets_of(counts), np.arange(len(counts))
        edges = np.insert(word_edges, 2 * offsets, words.row_edges)
        pool = pa.concat_arrays([pa.array(["", " "]), strings(words.data, edges)])
        # From index 2 on, the pool holds each row as: gap, word, gap, ..., word, gap.
        gaps = 2 + 2 * np.arange(offsets[-1]) + rows.repeat(counts)
        heads = np.where(counts > 0, 2 + 2 * offsets[:-1] + rows, _EMPTY)
        tails = 2 + 2 * offsets[1:] + rows
        inner_gaps = np.where(positions(counts) == 0, _SPACE, gaps)
        return cls(pool, gaps + 1, inner_gaps, counts, (heads, tails))

    def flat(self) -> pa.Array:
        return self.pool.take(self.tokens)

    def count_per_row(self, chosen: np.ndarray) -> np.ndarray:
        return sum_by_row(chosen, self.counts)

    def reordered(self, order: np.ndarray) -> Self:
        return replace(self, tokens=self.tokens[order], gaps=self.gaps[order])

    def filtered(self, kept: np.ndarray) -> Self:
        return replace(self.reordered(np.flatnonzero(kept)), counts=self.count_per_row(kept))

    def replaced(self, indices: np.ndarray, new_tokens: pa.Array) -> Self:
        tokens = self.tokens.copy()
        tokens[indices] = len(self.pool) + np.arange(len(indices))
        return replace(self, pool=pa.concat_arrays([self.pool, new_tokens]), tokens=tokens)

    def inserted(self, added: np.ndarray, indices: np.ndarray, new_tokens: pa.Array) -> Self:
        """Insert `added[i]` tokens into row i. `indices` are their positions in the result."""
        size = len(self.tokens) + len(indices)
        old = np.ones(size, bool)
        old[indices] = False
        tokens, gaps = np.full(size, _EMPTY), np.full(size, _SPACE)
        tokens[old], gaps[old] = self.tokens, self.gaps
        widened = replace(self, tokens=tokens, gaps=gaps, counts=self.counts + added)
        return widened.replaced(indices, new_tokens)

    def texts(self) -> pa.Array:
        offsets = offsets_of(self.counts)
        body = np.stack([self.gaps, self.tokens], axis=1).ravel()
        body[2 * offsets[:-1][self.counts > 0]] = _EMPTY
        indices = 2 * np.stack([offsets[:-1], offsets[1:]], axis=1).ravel()
        parts = self.pool.take(np.insert(body, indices, np.stack(self.margins, axis=1).ravel()))
        row_starts = 2 * (offsets + np.arange(len(offsets)))
        return strings(parts.buffers()[2], byte_offsets(parts)[row_starts])
