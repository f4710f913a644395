"""Cutting a row that is longer than the model takes into windows that overlap."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.utils.errors import InputError

_DEFAULT_OVERLAP = 128


class Window(NamedTuple):
    seen: slice
    owned: slice
    """The tokens that are scored in this window, because it gives them the most context."""


def windows(count: int, room: int, overlap: int, *, causal: bool = False) -> list[Window]:
    """A `causal` model sees only what comes before a token, so all overlap serves as context."""
    starts = range(0, max(count - overlap, 1), room - overlap)
    cuts = [0, *(start + (overlap if causal else overlap // 2) for start in starts[1:]), count]
    return [
        Window(slice(start, min(start + room, count)), slice(first, stop))
        for start, first, stop in zip(starts, cuts, cuts[1:], strict=False)
    ]


def overlap_for(stride: int | None, room: int, max_length: int) -> int:
    """The overlap in tokens. `room` is a window's length less its special tokens and question."""
    if room < 1:
        raise InputError(f"model.max_length: {max_length} leaves no room for the text. Raise it.")
    if stride is None:
        return min(_DEFAULT_OVERLAP, room // 2)
    if stride >= max_length:
        raise InputError(
            f"model.stride: Windows of {max_length} tokens cannot share {stride}. Lower it."
        )
    return min(stride, room * 3 // 4)


def labelled_windows(
    ids: np.ndarray,
    labels: np.ndarray,
    max_length: int,
    *,
    frame: tuple[Sequence[int], Sequence[int]] = ((), ()),
    stride: int | None = None,
    causal: bool = False,
) -> list[Example]:
    """Examples that hold each label once, in order. Windows without a label are left out."""
    head, tail = (np.array(side, np.int64) for side in frame)
    room = max_length - len(head) - len(tail)
    examples = []
    overlap = overlap_for(stride, room, max_length)
    for seen, owned in windows(len(ids), room, overlap, causal=causal):
        if (labels[owned] != IGNORED).any():
            framed = np.concatenate([head, ids[seen], tail])
            own = np.full(len(framed), IGNORED)
            shift = len(head) - seen.start
            own[owned.start + shift : owned.stop + shift] = labels[owned]
            examples.append({"input_ids": framed, "labels": own})
    return examples
