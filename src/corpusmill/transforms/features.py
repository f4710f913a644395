"""Word features, kept in step with the source. A row has one text for each kind of feature."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import ORIGINAL_SOURCE, Context, Transform
from corpusmill.transforms.columns import flags, with_column, word_counts
from corpusmill.transforms.draft import sum_before, sum_by_row
from corpusmill.transforms.noise.base import steering_markers
from corpusmill.transforms.randomness import positions
from corpusmill.transforms.simple import Filter
from corpusmill.transforms.subwords.marks import ANY_MARK, CASE_MARKUP, word_numbers, word_starts
from corpusmill.vocab.words import Words, join_rows, offsets_of, plain_text, regroup

_NULL = "<null>"


def _streams(rows: pa.Table) -> tuple[Words, np.ndarray]:
    """The features of all rows, one kind after another, and the row that each belongs to."""
    lists = rows["features"].combine_chunks()
    sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
    return Words.of(lists.flatten().cast(pa.string())), np.arange(len(rows)).repeat(sizes)


def _all_fit(fits: np.ndarray, owners: np.ndarray, rows: pa.Table) -> np.ndarray:
    return np.asarray(np.bincount(owners[~fits], minlength=len(rows)) == 0)


class FilterFeats(Filter):
    """Drops rows that have features, but not one for each source token."""

    needs_roles = ("source",)

    def keeps(self, rows: pa.Table) -> np.ndarray:
        if "features" not in rows.column_names:
            return np.ones(len(rows), bool)
        streams, owners = _streams(rows)
        return _all_fit(streams.counts == word_counts(rows, "source")[owners], owners, rows)


class InferFeats(Transform):
    """Gives each subword its word's features. Drops rows whose words and features differ."""

    needs_roles = ("source",)
    breaks = ()

    reversible_tokenization: Literal["joiner", "spacer"] = "joiner"
    """How the source marks its words: with `￭` or `@@`, or with `▁`."""
    prior_tokenization: bool = False
    """The features belong to the tokens as they were read, whatever marks those had."""

    @property
    def needs_original(self) -> bool:
        return self.prior_tokenization

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        if "features" not in rows.column_names:
            return rows
        tokens = Words.of(plain_text(rows, "source"))
        numbers, words = self._align(rows, tokens, steering_markers(context.markers))
        streams, owners = _streams(rows)
        fits = streams.counts == words[owners]
        sizes = tokens.counts[owners]
        numbers = numbers[tokens.offsets[owners].repeat(sizes) + positions(sizes)]
        places = pa.array(
            streams.offsets[:-1].repeat(sizes) + numbers, mask=(numbers < 0) | ~fits.repeat(sizes)
        )
        spread = join_rows(streams.flat.take(places).fill_null(_NULL), sizes)
        rows = with_column(rows, "features", regroup(rows["features"].combine_chunks(), spread))
        return context.keep(rows, _all_fit(fits, owners, rows))

    def _align(
        self, rows: pa.Table, tokens: Words, markers: list[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each token's word in its row, or -1 for none; and how many words each row has."""
        own = ~flags(pc.is_in(tokens.flat, pa.array(markers, pa.string())))
        pieces, counts = tokens.flat.filter(own), sum_by_row(own, tokens.counts)
        numbers = np.full(len(own), -1)
        if self.prior_tokenization:
            original = Words.of(plain_text(rows, ORIGINAL_SOURCE))
            numbers[own] = _by_characters(pieces, counts, original)
            return numbers, original.counts
        starts = word_starts(pieces, counts, self.reversible_tokenization)
        numbers[own] = word_numbers(starts, counts)
        numbers[~flags(pc.match_substring_regex(tokens.flat, r"[\pL\pN_]"))] = -1
        return numbers, sum_by_row(starts, counts)


def _by_characters(pieces: pa.Array, counts: np.ndarray, original: Words) -> np.ndarray:
    """For each piece, the number in its row of the original token that holds its first letter."""
    places = sum_before(_bare_lengths(pieces), counts) - flags(pc.equal(pieces, CASE_MARKUP[2]))
    edges = offsets_of(_bare_lengths(original.flat))
    firsts = original.offsets[:-1].repeat(counts)
    numbers = edges.searchsorted(edges[firsts] + places, side="right") - 1 - firsts
    return np.asarray(np.minimum(numbers, original.counts.repeat(counts) - 1))


def _bare_lengths(tokens: pa.Array) -> np.ndarray:
    bare = pc.replace_substring_regex(tokens, "|".join([ANY_MARK, *CASE_MARKUP]), "")
    return np.asarray(pc.utf8_length(bare).to_numpy())
