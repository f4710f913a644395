"""The denoising noise of BART (Lewis et al., 2020), on all rows of a batch at once."""

from fractions import Fraction
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

from corpusmill.config.settings import UnitFraction
from corpusmill.transforms.columns import flags
from corpusmill.transforms.draft import Draft, sum_before, sum_by_row
from corpusmill.transforms.noise.base import MASK, Dice, Noise, pick
from corpusmill.transforms.randomness import RowRandom, positions
from corpusmill.transforms.subwords.marks import ANY_MARK, word_starts
from corpusmill.vocab.words import offsets_of

_ONLY_STOPS = f"^({ANY_MARK})?[.?!]+({ANY_MARK})?$"


class Bart(Noise):
    """Shuffles sentences, masks, inserts and rotates the source, in that order."""

    sides = ("source",)
    needs_vocab = True
    noise_options = (
        *("permute_sent_ratio", "mask_ratio", "mask_length", "poisson_lambda"),
        *("replace_length", "random_ratio", "insert_ratio", "rotate_ratio"),
    )

    permute_sent_ratio: UnitFraction = 0.0
    """The share of sentences that are shuffled among themselves."""
    mask_ratio: UnitFraction = 0.0
    """The share of units that are masked."""
    mask_length: Literal["subword", "word", "span-poisson"] = "subword"
    """What is masked as one: a token, all tokens of a word, or a span of words."""
    poisson_lambda: float = Field(3.0, ge=0.1, le=100)
    """The mean length of a span, in words."""
    replace_length: Literal[-1, 0, 1] = 1
    """What a masked unit leaves: one mask (1), nothing (0), or a mask for each token (-1)."""
    random_ratio: UnitFraction = 0.0
    """The share of masks and insertions that are random words instead."""
    insert_ratio: UnitFraction = 0.0
    """How many tokens are inserted, as a share of those there are."""
    rotate_ratio: UnitFraction = 0.0
    """The chance that a text is rotated to start at another token."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mask_length == "subword" and self.replace_length == -1:
            raise ValueError("With mask_length subword, replace_length must be 0 or 1.")
        return self

    def specials(self, side: str) -> list[str]:
        return [MASK] if side == "source" else []

    def _damage(self, draft: Draft, dice: Dice) -> Draft:
        if self.permute_sent_ratio:
            draft = self._permute(draft, dice.random.fork("permute"))
        if self.mask_ratio:
            draft = self._mask(draft, dice)
        if self.insert_ratio:
            added = _ceiling(self.insert_ratio, draft.counts)
            draft = self._insert(draft, added, dice, dice.random.fork("insert"))
        if self.rotate_ratio:
            draft = self._rotate(draft, dice.random.fork("rotate"))
        return draft

    def _permute(self, draft: Draft, random: RowRandom) -> Draft:
        tokens = draft.spelled()
        after_stop = np.roll(flags(pc.match_substring_regex(tokens, "[.?!]$")), 1)
        starts = after_stop & ~flags(pc.match_substring_regex(tokens, _ONLY_STOPS))
        starts = starts & word_starts(tokens, draft.counts) | (positions(draft.counts) == 0)
        sentences = draft.per_row(starts)
        chosen = random.choose(sentences, _ceiling(self.permute_sent_ratio, sentences))
        order = np.arange(sentences.sum())
        order[np.sort(chosen)] = chosen
        firsts = np.flatnonzero(starts)
        sizes = np.diff(firsts, append=len(starts))[order]
        return draft.reordered(firsts[order].repeat(sizes) + positions(sizes))

    def _mask(self, draft: Draft, dice: Dice) -> Draft:
        random = dice.random.fork("mask")
        if self.mask_length == "subword":
            starts = np.ones(len(draft.tokens), bool)
        else:
            starts = word_starts(draft.spelled(), draft.counts)
        units = draft.per_row(starts)
        spans = _ceiling(self.mask_ratio, units)
        lengths, empty_spans = np.ones(spans.sum(), np.int64), np.zeros_like(spans)
        if self.mask_length == "span-poisson":
            lengths, spans, empty_spans = _poisson_spans(spans, self.poisson_lambda, random)

        first_units = random.choose(units, spans)
        end_units = np.minimum(first_units + lengths, units.cumsum().repeat(spans))
        unit_edges = np.append(np.flatnonzero(starts), len(starts))
        firsts, sizes = unit_edges[first_units], unit_edges[end_units] - unit_edges[first_units]
        # Which span covers each token. Where they overlap, the one drawn last has it.
        owner = np.full(len(starts), -1)
        np.maximum.at(
            owner, firsts.repeat(sizes) + positions(sizes), np.arange(len(firsts)).repeat(sizes)
        )
        dice.statistics["tokens_masked"] += int((owner >= 0).sum())

        written = owner >= 0 if self.replace_length == -1 else np.zeros(len(starts), bool)
        if self.replace_length == 1:
            written[firsts], owner[firsts] = True, np.arange(len(firsts))
        as_word = random.fork("as word").uniform_each(spans) < self.random_ratio
        fillers = _fillers(as_word[owner[written]], draft.per_row(written), dice, random)
        draft = draft.overwritten(np.flatnonzero(written), fillers).only(written | (owner < 0))
        return self._insert(draft, empty_spans, dice, random.fork("empty spans"))

    def _insert(self, draft: Draft, added: np.ndarray, dice: Dice, random: RowRandom) -> Draft:
        if not added.any():
            return draft
        places = random.choose(draft.counts + added, added)
        as_word = positions(added) < _ceiling(self.random_ratio, added).repeat(added)
        dice.statistics["tokens_inserted"] += len(places)
        return draft.inserted(added, places, _fillers(as_word, added, dice, random))

    def _rotate(self, draft: Draft, random: RowRandom) -> Draft:
        counts = draft.counts
        shifts = 1 + pick(random.fork("how far").uniform(), counts - 1)
        shifts *= random.uniform() < self.rotate_ratio
        turned = (positions(counts) + shifts.repeat(counts)) % counts.repeat(counts)
        return draft.reordered(offsets_of(counts)[:-1].repeat(counts) + turned)


def _ceiling(ratio: float, counts: np.ndarray) -> np.ndarray:
    """In whole numbers, because 0.07 * 100 is a little over 7 in floating point."""
    exact = Fraction(ratio).limit_denominator(10**9)
    return np.asarray(-(-counts * exact.numerator // exact.denominator))


def _fillers(as_word: np.ndarray, counts: np.ndarray, dice: Dice, random: RowRandom) -> pa.Array:
    if not (len(dice.words) and as_word.any()):
        return pa.repeat(MASK, len(as_word))
    drawn = pick(random.fork("word").uniform_each(counts), len(dice.words))
    return pc.if_else(pa.array(as_word), dice.words.take(drawn), MASK)


def _poisson_spans(
    budgets: np.ndarray, mean: float, random: RowRandom
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positive lengths that add up to each row's budget; their number; the number of zeros."""
    ratios = mean / np.arange(1, 4 * int(mean) + 32)
    cumulative = (np.exp(-mean) * np.append(1, ratios.cumprod())).cumsum()
    left = budgets.copy()
    lengths, rows = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    while left.any():
        random = random.fork("more spans")
        draws = np.where(left > 0, (left / mean).astype(np.int64) + 4, 0)
        drawn = cumulative.searchsorted(random.uniform_each(draws), side="right")
        room = left.repeat(draws) - sum_before(drawn, draws)
        lengths.append(np.minimum(drawn, room)[room > 0])
        rows.append(np.arange(len(left)).repeat(draws)[room > 0])
        left = np.maximum(left - sum_by_row(drawn, draws), 0)
    length, row = np.concatenate(lengths), np.concatenate(rows)
    positive = length > 0
    return (
        length[positive][row[positive].argsort(kind="stable")],
        np.bincount(row[positive], minlength=len(left)),
        np.bincount(row[~positive], minlength=len(left)),
    )
