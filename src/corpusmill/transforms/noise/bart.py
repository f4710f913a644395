"""The denoising noise of BART (Lewis et al., 2020), on all rows of a batch at once."""

from fractions import Fraction
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from corpusmill.config.settings import UnitFraction
from corpusmill.transforms.columns import to_mask
from corpusmill.transforms.noise.base import MASK, Noise, NoiseInputs, to_integers
from corpusmill.transforms.ragged import positions, sum_before, sum_by_row
from corpusmill.transforms.randomness import RowRandom
from corpusmill.transforms.subwords.marks import ANY_MARK, word_starts
from corpusmill.transforms.token_batch import TokenBatch
from corpusmill.vocab.words import offsets_of

_END_PUNCTUATION = f"^({ANY_MARK})?[.?!]+({ANY_MARK})?$"


class Bart(Noise):
    """In training, corrupts the source: shuffles sentences, masks, inserts, then rotates."""

    sides = ("source",)
    needs_vocab = True
    noise_options = (
        *("permute_sent_ratio", "mask_ratio", "mask_length", "poisson_lambda"),
        *("replace_length", "random_ratio", "insert_ratio", "rotate_ratio"),
    )

    permute_sent_ratio: UnitFraction = 0.0
    """The fraction of sentences that are shuffled."""
    mask_ratio: UnitFraction = 0.0
    """The fraction of subwords or words that are masked; see `mask_length`."""
    mask_length: Literal["subword", "word", "span-poisson"] = "subword"
    """The unit of masking: one subword, a whole word, or a span of words."""
    poisson_lambda: float = Field(3.0, ge=0.1, le=100)
    """The mean length of a span, in words."""
    replace_length: Literal[-1, 0, 1] = 1
    """What replaces a masked unit: one mask (1), nothing (0), or one mask per token (-1)."""
    random_ratio: UnitFraction = 0.0
    """The fraction of masks and insertions that use a random word instead of `<mask>`."""
    insert_ratio: UnitFraction = 0.0
    """The number of tokens to insert, as a fraction of the text's length."""
    rotate_ratio: UnitFraction = 0.0
    """The probability that a text is rotated to start at a random token."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mask_length == "subword" and self.replace_length == -1:
            raise ValueError("With mask_length subword, replace_length must be 0 or 1.")
        return self

    def specials(self, side: str) -> list[str]:
        return [MASK] if side == "source" else []

    def _corrupt(self, batch: TokenBatch, inputs: NoiseInputs) -> TokenBatch:
        if self.permute_sent_ratio:
            batch = self._permute(batch, inputs.random.fork("permute"))
        if self.mask_ratio:
            batch = self._mask(batch, inputs)
        if self.insert_ratio:
            added = _ceil_fraction(self.insert_ratio, batch.counts)
            batch = self._insert(batch, added, inputs, inputs.random.fork("insert"))
        if self.rotate_ratio:
            batch = self._rotate(batch, inputs.random.fork("rotate"))
        return batch

    def _permute(self, batch: TokenBatch, random: RowRandom) -> TokenBatch:
        tokens = batch.flat()
        after_stop = np.roll(to_mask(pc.match_substring_regex(tokens, "[.?!]$")), 1)
        starts = after_stop & ~to_mask(pc.match_substring_regex(tokens, _END_PUNCTUATION))
        starts = starts & word_starts(tokens, batch.counts) | (positions(batch.counts) == 0)
        sentences = batch.count_per_row(starts)
        chosen = random.choose(sentences, _ceil_fraction(self.permute_sent_ratio, sentences))
        order = np.arange(sentences.sum())
        order[np.sort(chosen)] = chosen
        firsts = np.flatnonzero(starts)
        sizes = np.diff(firsts, append=len(starts))[order]
        return batch.reordered(firsts[order].repeat(sizes) + positions(sizes))

    def _mask(self, batch: TokenBatch, inputs: NoiseInputs) -> TokenBatch:
        random = inputs.random.fork("mask")
        if self.mask_length == "subword":
            starts = np.ones(len(batch.tokens), bool)
        else:
            starts = word_starts(batch.flat(), batch.counts)
        units = batch.count_per_row(starts)
        spans = _ceil_fraction(self.mask_ratio, units)
        lengths, empty_spans = np.ones(spans.sum(), np.int64), np.zeros_like(spans)
        if self.mask_length == "span-poisson":
            lengths, spans, empty_spans = _poisson_spans(spans, self.poisson_lambda, random)

        first_units = random.choose(units, spans)
        end_units = np.minimum(first_units + lengths, units.cumsum().repeat(spans))
        unit_edges = np.append(np.flatnonzero(starts), len(starts))
        firsts, sizes = unit_edges[first_units], unit_edges[end_units] - unit_edges[first_units]
        # The span that covers each token, or -1. Where spans overlap, the last one drawn wins.
        owner = np.full(len(starts), -1)
        np.maximum.at(
            owner, firsts.repeat(sizes) + positions(sizes), np.arange(len(firsts)).repeat(sizes)
        )
        inputs.statistics["tokens_masked"] += int((owner >= 0).sum())

        written = owner >= 0 if self.replace_length == -1 else np.zeros(len(starts), bool)
        if self.replace_length == 1:
            written[firsts], owner[firsts] = True, np.arange(len(firsts))
        as_word = random.fork("as word").uniform_each(spans) < self.random_ratio
        fillers = _fillers(as_word[owner[written]], batch.count_per_row(written), inputs, random)
        batch = batch.replaced(np.flatnonzero(written), fillers).filtered(written | (owner < 0))
        return self._insert(batch, empty_spans, inputs, random.fork("empty spans"))

    def _insert(
        self, batch: TokenBatch, added: np.ndarray, inputs: NoiseInputs, random: RowRandom
    ) -> TokenBatch:
        if not added.any():
            return batch
        indices = random.choose(batch.counts + added, added)
        as_word = positions(added) < _ceil_fraction(self.random_ratio, added).repeat(added)
        inputs.statistics["tokens_inserted"] += len(indices)
        return batch.inserted(added, indices, _fillers(as_word, added, inputs, random))

    def _rotate(self, batch: TokenBatch, random: RowRandom) -> TokenBatch:
        counts = batch.counts
        shifts = 1 + to_integers(random.fork("how far").uniform(), counts - 1)
        shifts *= random.uniform() < self.rotate_ratio
        rotated = (positions(counts) + shifts.repeat(counts)) % counts.repeat(counts)
        return batch.reordered(offsets_of(counts)[:-1].repeat(counts) + rotated)


def _ceil_fraction(ratio: float, counts: np.ndarray) -> np.ndarray:
    """ceil(ratio * counts) in exact arithmetic, because 0.07 * 100 exceeds 7 in floating point."""
    exact = Fraction(ratio).limit_denominator(10**9)
    return np.asarray(-(-counts * exact.numerator // exact.denominator))


def _fillers(
    as_word: np.ndarray, counts: np.ndarray, inputs: NoiseInputs, random: RowRandom
) -> pa.Array:
    if not (len(inputs.words) and as_word.any()):
        return pa.repeat(MASK, len(as_word))
    drawn = to_integers(random.fork("word").uniform_each(counts), len(inputs.words))
    return pc.if_else(pa.array(as_word), inputs.words.take(drawn), MASK)


def _poisson_spans(
    budgets: np.ndarray, mean: float, random: RowRandom
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Span lengths that sum to each row's budget, and each row's count of spans and empty spans."""
    ratios = mean / np.arange(1, 4 * int(mean) + 32)
    cumulative = (np.exp(-mean) * np.append(1, ratios.cumprod())).cumsum()
    left = budgets.copy()
    lengths, rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    while left.any():
        random = random.fork("more spans")
        draws = np.where(left > 0, (left / mean).astype(np.int64) + 4, 0)
        drawn = cumulative.searchsorted(random.uniform_each(draws), side="right")
        remaining = left.repeat(draws) - sum_before(drawn, draws)
        lengths.append(np.minimum(drawn, remaining)[remaining > 0])
        rows.append(np.arange(len(left)).repeat(draws)[remaining > 0])
        left = np.maximum(left - sum_by_row(drawn, draws), 0)
    length, row = np.concatenate(lengths), np.concatenate(rows)
    positive = length > 0
    return (
        length[positive][row[positive].argsort(kind="stable")],
        np.bincount(row[positive], minlength=len(left)),
        np.bincount(row[~positive], minlength=len(left)),
    )
