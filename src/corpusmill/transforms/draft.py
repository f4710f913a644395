"""Editing the tokens of a batch while the white space between them stays as it was."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from corpusmill.transforms.randomness import positions
from corpusmill.vocab.words import Words, byte_offsets, offsets_of, strings

_NOTHING, _SPACE = 0, 1


@dataclass(frozen=True)
class Draft:
    """Rows of tokens as numbers into one pool of strings, so that an edit is array arithmetic."""

    pool: pa.Array
    tokens: np.ndarray
    gaps: np.ndarray
    """The white space before each token."""
    counts: np.ndarray
    """How many tokens each row has."""
    margins: tuple[np.ndarray, np.ndarray]
    """What stands before each row's first token, and after its last."""

    @classmethod
    def of(cls, words: Words, chosen: np.ndarray | None = None) -> Self:
        """Words that the mask `chosen` leaves out count as white space, so no edit sees them."""
        word_edges, counts = words.word_edges, words.counts
        if chosen is not None:
            word_edges, counts = word_edges[chosen.repeat(2)], sum_by_row(chosen, counts)
        offsets, rows = offsets_of(counts), np.arange(len(counts))
        edges = np.insert(word_edges, 2 * offsets, words.row_edges)
        pool = pa.concat_arrays([pa.array(["", " "]), strings(words.data, edges)])
        # After those two, each row lies in the pool as: gap, word, gap, ..., word, gap.
        gaps = 2 + 2 * np.arange(offsets[-1]) + rows.repeat(counts)
        heads = np.where(counts > 0, 2 + 2 * offsets[:-1] + rows, _NOTHING)
        tails = 2 + 2 * offsets[1:] + rows
        inner_gaps = np.where(positions(counts) == 0, _SPACE, gaps)
        return cls(pool, gaps + 1, inner_gaps, counts, (heads, tails))

    def spelled(self) -> pa.Array:
        return self.pool.take(self.tokens)

    def per_row(self, chosen: np.ndarray) -> np.ndarray:
        """How many of each row's tokens the mask `chosen` holds."""
        return sum_by_row(chosen, self.counts)

    def reordered(self, order: np.ndarray) -> Self:
        return replace(self, tokens=self.tokens[order], gaps=self.gaps[order])

    def only(self, kept: np.ndarray) -> Self:
        return replace(self.reordered(np.flatnonzero(kept)), counts=self.per_row(kept))

    def overwritten(self, places: np.ndarray, spellings: pa.Array) -> Self:
        tokens = self.tokens.copy()
        tokens[places] = len(self.pool) + np.arange(len(places))
        return replace(self, pool=pa.concat_arrays([self.pool, spellings]), tokens=tokens)

    def inserted(self, added: np.ndarray, places: np.ndarray, spellings: pa.Array) -> Self:
        """With `added[i]` more tokens in row i. `places` are positions in the result."""
        size = len(self.tokens) + len(places)
        old = np.ones(size, bool)
        old[places] = False
        tokens, gaps = np.full(size, _NOTHING), np.full(size, _SPACE)
        tokens[old], gaps[old] = self.tokens, self.gaps
        widened = replace(self, tokens=tokens, gaps=gaps, counts=self.counts + added)
        return widened.overwritten(places, spellings)

    def texts(self) -> pa.Array:
        offsets = offsets_of(self.counts)
        body = np.stack([self.gaps, self.tokens], axis=1).ravel()
        body[2 * offsets[:-1][self.counts > 0]] = _NOTHING
        places = 2 * np.stack([offsets[:-1], offsets[1:]], axis=1).ravel()
        parts = self.pool.take(np.insert(body, places, np.stack(self.margins, axis=1).ravel()))
        row_starts = 2 * (offsets + np.arange(len(offsets)))
        return strings(parts.buffers()[2], byte_offsets(parts)[row_starts])


def sum_by_row(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    sums: np.ndarray = np.diff(offsets_of(values)[offsets_of(counts)])
    return sums


def sum_before(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each value, the sum of those before it in its row."""
    running = offsets_of(values)
    before: np.ndarray = running[:-1] - running[offsets_of(counts)[:-1]].repeat(counts)
    return before
