"""Counting the responses that do not fit `max_length` together with their prompts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from corpusmill.objectives.causal_lm.next_tokens import NextTokens, is_plain

_ROWS_AT_ONCE = 500


class MeasuredTurn(NamedTuple):
    row: int
    response: list[int]
    fits: bool


def measure_turns(rows: pa.Table, tokenizer: Any, max_length: int) -> Iterator[MeasuredTurn]:
    """Encodes as training does, so a conversation that the chat template refuses fails here."""
    reader = NextTokens(tokenizer)
    for start in () if is_plain(rows) else range(0, len(rows), _ROWS_AT_ONCE):
        for row, turns in enumerate(reader.turns(rows.slice(start, _ROWS_AT_ONCE)), start):
            for turn in turns:
                yield MeasuredTurn(row, turn.response, turn.length <= max_length)
