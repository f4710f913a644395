"""What the noises share: they edit tokens, and only while randomness is on."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import PLAIN_ROLES, Context, Transform
from corpusmill.transforms.columns import flags, text_roles, with_column
from corpusmill.transforms.draft import Draft, sum_before, sum_by_row
from corpusmill.transforms.randomness import RowRandom
from corpusmill.transforms.subwords.marks import CASE_MARKUP
from corpusmill.vocab.words import Words, plain_text

MASK = "<mask>"


@dataclass(frozen=True)
class Dice:
    """What a noise works with on one column."""

    random: RowRandom
    words: pa.Array
    """The side's vocabulary, without specials."""
    statistics: Counter[str]


class Noise(Transform):
    needs_roles = PLAIN_ROLES
    is_random = True
    at_inference = False
    sides: ClassVar[tuple[str, ...]]

    @abstractmethod
    def _damage(self, draft: Draft, dice: Dice) -> Draft: ...

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        if context.random is None:
            return rows
        for side in self.sides:
            vocab = context.vocab
            words = vocab.sides.get(side, vocab).words if vocab else pa.array([], pa.string())
            for role in text_roles(rows, side):
                text = Words.of(plain_text(rows, role))
                draft = Draft.of(text, _inside_affixes(text, context.markers))
                context.statistics["tokens"] += len(draft.tokens)
                dice = Dice(context.random.fork(role), words, context.statistics)
                rows = with_column(rows, role, self._damage(draft, dice).texts())
        return rows


def steering_markers(markers: Sequence[str]) -> list[str]:
    """Those that were added to the text, and do not stand for a part of it."""
    return [marker for marker in markers if marker not in (MASK, *CASE_MARKUP)]


def _inside_affixes(words: Words, markers: Sequence[str]) -> np.ndarray | None:
    """All but the markers at either end of a row: they steer the model, so noise spares them."""
    if not (spared := steering_markers(markers)):
        return None
    plain = ~flags(pc.is_in(words.flat, pa.array(spared)))
    before = sum_before(plain, words.counts)
    return np.asarray(plain | (before > 0) & (before < sum_by_row(plain, words.counts)[words.rows]))


def pick(uniform: np.ndarray, size: int | np.ndarray) -> np.ndarray:
    """Whole numbers from 0 up to `size`."""
    return np.asarray(uniform * size, np.int64)
