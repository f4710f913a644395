"""The base class of noise transforms, which edit tokens and only run in training."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import PLAIN_ROLES, Context, Transform
from corpusmill.transforms.columns import string_roles, to_mask, with_column
from corpusmill.transforms.ragged import sum_before, sum_by_row
from corpusmill.transforms.randomness import RowRandom
from corpusmill.transforms.subwords.marks import CASE_MARKUP
from corpusmill.transforms.token_batch import TokenBatch
from corpusmill.vocab.words import Words, plain_text

MASK = "<mask>"


@dataclass(frozen=True)
class NoiseInputs:
    """What a noise transform needs to corrupt one column."""

    random: RowRandom
    words: pa.Array
    """The side's vocabulary, without special tokens."""
    statistics: Counter[str]


class Noise(Transform):
    needs_roles = PLAIN_ROLES
    is_random = True
    at_inference = False
    sides: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _corrupt(self, batch: TokenBatch, inputs: NoiseInputs) -> TokenBatch: ...

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        if context.random is None:
            return rows
        vocab = context.vocab
        for side in self.sides:
            words = vocab.sides.get(side, vocab).words if vocab else pa.array([], pa.string())
            for role in string_roles(rows, side):
                text = Words.of(plain_text(rows, role))
                batch = TokenBatch.of(text, _inside_affixes(text, context.markers))
                context.statistics["tokens"] += len(batch.tokens)
                inputs = NoiseInputs(context.random.fork(role), words, context.statistics)
                rows = with_column(rows, role, self._corrupt(batch, inputs).texts())
        return rows


def affix_markers(markers: Sequence[str]) -> list[str]:
    """The markers that were added to the text, like a prefix, and replace none of it."""
    return [marker for marker in markers if marker not in (MASK, *CASE_MARKUP)]


def _inside_affixes(words: Words, markers: Sequence[str]) -> np.ndarray | None:
    """A mask without the markers at either end of a row, such as language tags to protect."""
    if not (protected := affix_markers(markers)):
        return None
    plain = ~to_mask(pc.is_in(words.flat, pa.array(protected)))
    before = sum_before(plain, words.counts)
    return np.asarray(plain | (before > 0) & (before < sum_by_row(plain, words.counts)[words.rows]))


def to_integers(uniform: np.ndarray, size: int | np.ndarray) -> np.ndarray:
    """Scale numbers in [0, 1) to integers in [0, size)."""
    return np.asarray(uniform * size, np.int64)
