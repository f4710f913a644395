"""Noise on a few tokens of each text: switched, dropped or masked."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeFloat

from corpusmill.transforms.columns import flags
from corpusmill.transforms.draft import Draft
from corpusmill.transforms.noise.base import MASK, Dice, Noise, pick
from corpusmill.transforms.randomness import RowRandom
from corpusmill.vocab.words import SIDES


def _victims(
    counts: np.ndarray, temperature: float, random: RowRandom
) -> tuple[np.ndarray, np.ndarray]:
    """For n tokens, k in 0..n-1 with P(k) ∝ exp(-temperature * k); and the k tokens' places."""
    uniform = random.fork("how many").uniform()
    if temperature:
        # The inverse of a geometric distribution that is cut off at n.
        wanted = (np.log1p(uniform * np.expm1(-temperature * counts)) / -temperature).astype(int)
    else:
        wanted = pick(uniform, counts)
    wanted = wanted.clip(0, np.maximum(counts - 1, 0))
    return wanted, random.fork("which").choose(counts, wanted)


class SwitchOut(Noise):
    """Swaps a few tokens on both sides for other words of the vocabulary."""

    sides = SIDES
    needs_vocab = True
    noise_options = ("switchout_temperature",)

    switchout_temperature: NonNegativeFloat = 1.0
    """Lower means more tokens are swapped."""

    def _damage(self, draft: Draft, dice: Dice) -> Draft:
        if not (size := len(dice.words)):
            return draft
        wanted, places = _victims(draft.counts, self.switchout_temperature, dice.random)
        old = draft.pool.take(draft.tokens[places])
        drawn = pick(dice.random.fork("word").uniform_each(wanted), size)
        # Where a token drew itself, stepping on by 1..size-1 keeps all other words equally likely.
        step = 1 + pick(dice.random.fork("other").uniform_each(wanted), size - 1)
        new = dice.words.take((drawn + step * flags(pc.equal(dice.words.take(drawn), old))) % size)
        dice.statistics["tokens_changed"] += pc.not_equal(new, old).true_count
        return draft.overwritten(places, new)


class TokenDrop(Noise):
    """Deletes a few tokens on both sides."""

    sides = SIDES
    noise_options = ("tokendrop_temperature",)

    tokendrop_temperature: NonNegativeFloat = 1.0
    """Lower means more tokens are deleted."""

    def _damage(self, draft: Draft, dice: Dice) -> Draft:
        _, places = _victims(draft.counts, self.tokendrop_temperature, dice.random)
        kept = np.ones(len(draft.tokens), bool)
        kept[places] = False
        dice.statistics["tokens_dropped"] += len(places)
        return draft.only(kept)


class TokenMask(Noise):
    """Writes `<mask>` over a few source tokens."""

    sides = ("source",)
    noise_options = ("tokenmask_temperature",)

    tokenmask_temperature: NonNegativeFloat = 1.0
    """Lower means more tokens are masked."""

    def specials(self, side: str) -> list[str]:
        return [MASK] if side == "source" else []

    def _damage(self, draft: Draft, dice: Dice) -> Draft:
        _, places = _victims(draft.counts, self.tokenmask_temperature, dice.random)
        dice.statistics["tokens_masked"] += len(places)
        return draft.overwritten(places, pa.repeat(MASK, len(places)))
