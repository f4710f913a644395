"""The marks by which split text tells which tokens belong to one word."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.columns import flags
from corpusmill.transforms.draft import sum_before, sum_by_row
from corpusmill.transforms.randomness import positions

JOINER, SPACER, BPE_JOINER = "￭", "▁", "@@"
ANY_MARK = f"{JOINER}|{SPACER}|{BPE_JOINER}$"
CASE_MARKUP = (
    "｟mrk_case_modifier_C｠",
    "｟mrk_begin_case_region_U｠",
    "｟mrk_end_case_region_U｠",
)


def word_starts(
    tokens: pa.Array, counts: np.ndarray, style: Literal["joiner", "spacer"] | None = None
) -> np.ndarray:
    """True for each token that starts a word. Without `style`, each row's own marks decide."""
    markup = pc.index_in(tokens, pa.array(CASE_MARKUP)).fill_null(-1).to_numpy()
    real = markup < 0
    starts = np.zeros(len(tokens), bool)
    starts[real] = _unmarked_starts(tokens.filter(real), sum_by_row(real, counts), style)
    # Markup that opens a word takes over as its start; markup that closes one never starts any.
    for opener in np.flatnonzero((markup == 0) | (markup == 1))[::-1]:
        if opener + 1 < len(starts):
            starts[opener], starts[opener + 1] = starts[opener + 1], False
    starts[positions(counts) == 0] = True
    return starts


def word_numbers(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """For each token, which word of its row it belongs to."""
    numbers: np.ndarray = sum_before(starts, counts) + starts - 1
    return numbers


def _unmarked_starts(tokens: pa.Array, counts: np.ndarray, style: str | None) -> np.ndarray:
    spaced = flags(pc.starts_with(tokens, SPACER))
    joins_next = flags(pc.ends_with(tokens, JOINER)) | flags(pc.ends_with(tokens, BPE_JOINER))
    unjoined = ~(flags(pc.starts_with(tokens, JOINER)) | np.roll(joins_next, 1))
    by_spacer = style == "spacer" if style else (sum_by_row(spaced, counts) > 0).repeat(counts)
    starts: np.ndarray = np.where(by_spacer, spaced, unjoined) | (positions(counts) == 0)
    return starts
