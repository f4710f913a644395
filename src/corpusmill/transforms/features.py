"""Keeping word features aligned with the source. A row has one string per kind of feature."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import ORIGINAL_SOURCE, Context, Transform
from corpusmill.transforms.columns import to_mask, with_column, word_counts
from corpusmill.transforms.noise.base import affix_markers
from corpusmill.transforms.ragged import positions, sum_before, sum_by_row
from corpusmill.transforms.simple import Filter
from corpusmill.transforms.subwords.marks import ANY_MARK, CASE_MARKUP, word_starts
from corpusmill.vocab.words import Words, join_rows, offsets_of, plain_text, regroup

_NULL = "<null>"


def _features(rows: pa.Table) -> tuple[Words, np.ndarray]:
    """All feature strings of the batch, and the index of the row that each belongs to."""
    lists = rows["features"].combine_chunks()
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    return Words.of(lists.flatten().cast(pa.string())), np.arange(len(rows)).repeat(sizes)


def _all_fit(fits: np.ndarray, row_indices: np.ndarray, rows: pa.Table) -> np.ndarray:
    return np.asarray(np.bincount(row_indices[~fits], minlength=len(rows)) == 0)


class FilterFeats(Filter):
    """Drops rows that have word features, but not exactly one per source token."""

    needs_roles = ("source",)

    def keeps(self, rows: pa.Table) -> np.ndarray:
        if "features" not in rows.column_names:
            return np.ones(len(rows), bool)
        features, row_indices = _features(rows)
        return _all_fit(
            features.counts == word_counts(rows, "source")[row_indices], row_indices, rows
        )


class InferFeats(Transform):
    """Copies each word's features to its subwords. Drops rows where the counts do not match."""

    needs_roles = ("source",)
    breaks = ()

    reversible_tokenization: Literal["joiner", "spacer"] = "joiner"
    """How subwords are marked: `joiner` for `￭` or `@@`, `spacer` for `▁`."""
    prior_tokenization: bool = False
    """The input is already tokenized, and has one feature per token instead of one per word."""

    @property
    def needs_original(self) -> bool:
        return self.prior_tokenization

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        if "features" not in rows.column_names:
            return rows
        tokens = Words.of(plain_text(rows, "source"))
        numbers, words = self._align(rows, tokens, affix_markers(context.markers))
        features, row_indices = _features(rows)
        fits = features.counts == words[row_indices]
        sizes = tokens.counts[row_indices]
        numbers = numbers[tokens.offsets[row_indices].repeat(sizes) + positions(sizes)]
        indices = pa.array(
            features.offsets[:-1].repeat(sizes) + numbers, mask=(numbers < 0) | ~fits.repeat(sizes)
        )
        expanded = join_rows(features.flat.take(indices).fill_null(_NULL), sizes)
        rows = with_column(rows, "features", regroup(rows["features"].combine_chunks(), expanded))
        return context.keep(rows, _all_fit(fits, row_indices, rows))

    def _align(
        self, rows: pa.Table, tokens: Words, markers: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each token's word index in its row (-1 for none), and each row's number of words."""
        is_text = ~to_mask(pc.is_in(tokens.flat, pa.array(markers, pa.string())))
        pieces, counts = tokens.flat.filter(is_text), sum_by_row(is_text, tokens.counts)
        numbers = np.full(len(is_text), -1)
        if self.prior_tokenization:
            original = Words.of(plain_text(rows, ORIGINAL_SOURCE))
            numbers[is_text] = _by_characters(pieces, counts, original)
            return numbers, original.counts
        starts = word_starts(pieces, counts, self.reversible_tokenization)
        numbers[is_text] = sum_before(starts, counts) + starts - 1
        numbers[~to_mask(pc.match_substring_regex(tokens.flat, r"[\pL\pN_]"))] = -1
        return numbers, sum_by_row(starts, counts)


def _by_characters(pieces: pa.Array, counts: np.ndarray, original: Words) -> np.ndarray:
    """For each subword, the index in its row of the original token with its first character."""
    indices = sum_before(_lengths_without_marks(pieces), counts) - to_mask(
        pc.equal(pieces, CASE_MARKUP[2])
    )
    edges = offsets_of(_lengths_without_marks(original.flat))
    firsts = original.offsets[:-1].repeat(counts)
    numbers = edges.searchsorted(edges[firsts] + indices, side="right") - 1 - firsts
    return np.asarray(np.minimum(numbers, original.counts.repeat(counts) - 1))


def _lengths_without_marks(tokens: pa.Array) -> np.ndarray:
    bare = pc.replace_substring_regex(tokens, "|".join([ANY_MARK, *CASE_MARKUP]), "")
    return np.asarray(pc.utf8_length(bare).to_numpy())
