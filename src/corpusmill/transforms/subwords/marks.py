"""Finding word boundaries in subword text from its joiner, spacer and case marks."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.columns import to_mask
from corpusmill.transforms.ragged import positions, sum_by_row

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
    starts[real] = _starts_without_case_markup(tokens.filter(real), sum_by_row(real, counts), style)
    # Opening case markup becomes the start of the word after it. Closing markup never starts one.
    for opener in np.flatnonzero((markup == 0) | (markup == 1))[::-1]:
        if opener + 1 < len(starts):
            starts[opener], starts[opener + 1] = starts[opener + 1], False
    starts[positions(counts) == 0] = True
    return starts


def _starts_without_case_markup(
    tokens: pa.Array, counts: np.ndarray, style: str | None
) -> np.ndarray:
    spaced = to_mask(pc.starts_with(tokens, SPACER))
    joins_next = to_mask(pc.ends_with(tokens, JOINER)) | to_mask(pc.ends_with(tokens, BPE_JOINER))
    unjoined = ~(to_mask(pc.starts_with(tokens, JOINER)) | np.roll(joins_next, 1))
    by_spacer = style == "spacer" if style else (sum_by_row(spaced, counts) > 0).repeat(counts)
    return np.asarray(np.where(by_spacer, spaced, unjoined) | (positions(counts) == 0))
