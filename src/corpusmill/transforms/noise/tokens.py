"""Noise that replaces, drops or masks a few tokens of each text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeFloat

from corpusmill.transforms.columns import to_mask
from corpusmill.transforms.noise.base import MASK, Noise, NoiseInputs, to_integers
from corpusmill.transforms.randomness import RowRandom
from corpusmill.transforms.token_batch import TokenBatch
from corpusmill.vocab.words import SIDES


def _sample_tokens(
    counts: np.ndarray, temperature: float, random: RowRandom
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of n tokens, draw k < n with P(k) ∝ exp(-temperature * k), and k indices."""
    uniform = random.fork("how many").uniform()
    if temperature:
        # This is the inverse CDF of a geometric distribution truncated at n.
        wanted = (np.log1p(uniform * np.expm1(-temperature * counts)) / -temperature).astype(int)
    else:
        wanted = to_integers(uniform, counts)
    wanted = wanted.clip(0, np.maximum(counts - 1, 0))
    return wanted, random.fork("which").choose(counts, wanted)


class SwitchOut(Noise):
    """In training, replaces a few source and target tokens with random vocabulary words."""

    sides = SIDES
    needs_vocab = True
    noise_options = ("switchout_temperature",)

    switchout_temperature: NonNegativeFloat = 1.0
    """The lower it is, the more tokens are replaced."""

    def _corrupt(self, batch: TokenBatch, inputs: NoiseInputs) -> TokenBatch:
        if not (size := len(inputs.words)):
            return batch
        wanted, indices = _sample_tokens(batch.counts, self.switchout_temperature, inputs.random)
        old = batch.pool.take(batch.tokens[indices])
        drawn = to_integers(inputs.random.fork("word").uniform_each(wanted), size)
        # If a token drew itself, an offset of 1..size-1 keeps all other words equally likely.
        step = 1 + to_integers(inputs.random.fork("other").uniform_each(wanted), size - 1)
        new = inputs.words.take(
            (drawn + step * to_mask(pc.equal(inputs.words.take(drawn), old))) % size
        )
        inputs.statistics["tokens_changed"] += pc.not_equal(new, old).true_count
        return batch.replaced(indices, new)


class TokenDrop(Noise):
    """In training, deletes a few random source and target tokens."""

    sides = SIDES
    noise_options = ("tokendrop_temperature",)

    tokendrop_temperature: NonNegativeFloat = 1.0
    """The lower it is, the more tokens are deleted."""

    def _corrupt(self, batch: TokenBatch, inputs: NoiseInputs) -> TokenBatch:
        _, indices = _sample_tokens(batch.counts, self.tokendrop_temperature, inputs.random)
        kept = np.ones(len(batch.tokens), bool)
        kept[indices] = False
        inputs.statistics["tokens_dropped"] += len(indices)
        return batch.filtered(kept)


class TokenMask(Noise):
    """In training, replaces a few random source tokens with `<mask>`."""

    sides = ("source",)
    noise_options = ("tokenmask_temperature",)

    tokenmask_temperature: NonNegativeFloat = 1.0
    """The lower it is, the more tokens are masked."""

    def specials(self, side: str) -> list[str]:
        return [MASK] if side == "source" else []

    def _corrupt(self, batch: TokenBatch, inputs: NoiseInputs) -> TokenBatch:
        _, indices = _sample_tokens(batch.counts, self.tokenmask_temperature, inputs.random)
        inputs.statistics["tokens_masked"] += len(indices)
        return batch.replaced(indices, pa.repeat(MASK, len(indices)))
