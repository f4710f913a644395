"""Reporting the text that is lost to `max_length`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Overflow(NamedTuple):
    """What exceeds `max_length`, with a flag for each row or, in a chat, each response.

    An array is None if the task cannot lose text in that way.
    """

    cut_inputs: np.ndarray | None = None
    long_targets: np.ndarray | None = None
    """Whether each target is too long, so that training drops it."""
    example: str = ""
    """The first target that is too long, if `long_targets` flags any."""
    longest_target: tuple[int, int] = (0, 0)
    """The token count and the row of the longest target that fits."""
    wording: Mapping[str, str] = {}
    """The report's words for its `unit`, `inputs` and `limit`, if not the usual ones."""


def flag_truncated(answer: dict[str, Any], truncated: bool) -> dict[str, Any]:
    return {**answer, "truncated": True} if truncated else answer
