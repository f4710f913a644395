"""The text by which a row is compared: its normalised parts, one on each line."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import regex

# Soft hyphens, zero-width characters and direction marks, which editors add or drop unseen.
_INVISIBLE = regex.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_PUNCTUATION = regex.compile(r"\p{P}")
_ASCII_PUNCTUATION = bytes(ord(_PUNCTUATION.sub(" ", chr(code))) for code in range(256))
"""A translation table that does the same to ASCII text, several times as fast."""
_CHAT_PREFIX = '[["'


def comparable(keys: pa.Table) -> list[str]:
    """One text for each row of `keys`, which is usually `Objective.input_key(rows)`.

    Each column is a part, and so is each turn of a chat. Empty parts at the end are left out.
    """
    columns = [list(map(_lines_of, column.to_pylist())) for column in keys.columns]
    if len(columns) == 1:
        return columns[0]
    return ["\n".join(parts).rstrip("\n") for parts in zip(*columns, strict=True)]


def normalise(text: str) -> str:
    """The text on one line, without differences of Unicode form, case, punctuation and spacing."""
    if text.isascii():
        words = text.encode().translate(_ASCII_PUNCTUATION).decode()
    else:
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
        words = _PUNCTUATION.sub(" ", text)
    # A text of punctuation alone keeps it, or ":)" would equal ":(".
    return " ".join(words.casefold().split() or text.split())


def _lines_of(value: Any) -> str:
    if isinstance(value, str):
        if value.startswith(_CHAT_PREFIX) and (turns := _turns_in(value)):
            return "\n".join(map(_lines_of, turns))
        return normalise(value)
    if not isinstance(value, list):
        return "" if value is None else normalise(str(value))
    if value and isinstance(value[0], dict):
        return "\n".join(_lines_of(message.get("content")) for message in value)
    return normalise(" ".join(map(str, value)))


def _turns_in(key: str) -> list[Any]:
    """The contents of a chat's input key, which is a JSON list of [role, content] pairs."""
    try:
        turns = json.loads(key)
    except (ValueError, RecursionError):
        return []
    if not all(isinstance(turn, list) and len(turn) == 2 for turn in turns):
        return []
    # A text can be such a list by chance, as a table's row may be. All of it must then count.
    has_prompt = any(role in ("system", "user") for role, _ in turns)
    if not has_prompt or json.dumps(turns, ensure_ascii=False) != key:
        return []
    return [content for _, content in turns]


class Parts:
    """The parts of some texts. A part that many share, such as a system prompt, is held once."""

    def __init__(self, texts: Sequence[str]) -> None:
        by_text = [text.split("\n") for text in texts]
        numbers: dict[str, int] = {}
        self.ids = np.array(
            [numbers.setdefault(part, len(numbers)) for part in chain.from_iterable(by_text)]
        )
        """The position in `distinct` of each part of each text."""
        self.distinct = list(numbers)
        self.counts = lengths(by_text)
        self.starts = np.cumsum(self.counts) - self.counts
        """Where each text's parts begin in `ids`."""


def lengths(items: Iterable[Sized]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64)


def slices(sizes: np.ndarray, limit: int) -> Iterator[slice]:
    """Cut items into runs whose sizes add up to `limit` at most. A larger item stands alone."""
    ends = np.cumsum(sizes)
    start = 0
    while start < len(sizes):
        fitting = np.searchsorted(ends, ends[start] - sizes[start] + limit, side="right")
        stop = max(int(fitting), start + 1)
        yield slice(start, stop)
        start = stop


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`range(start, start + count)` for each start and count, concatenated."""
    before = np.cumsum(counts) - counts
    return np.asarray(np.repeat(starts - before, counts) + np.arange(counts.sum()))
