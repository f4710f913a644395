"""Token ids with the character offsets that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Span = tuple[int, int]
"""A start and an exclusive end."""


class TokenizedText(NamedTuple):
    """A text's tokens, without special tokens around them."""

    text: str
    ids: np.ndarray
    offsets: np.ndarray
    """For each token, its span of characters."""

    def covering(self, spans: Sequence[Span]) -> list[slice]:
        """For each span of characters, its tokens. Empty if the tokenizer drops the span."""
        starts, ends = np.reshape(spans, (-1, 2)).T
        first = np.searchsorted(self.offsets[:, 1], starts, side="right")
        stop = np.searchsorted(self.offsets[:, 0], ends, side="left")
        return [slice(a, b) for a, b in np.column_stack([first, np.maximum(first, stop)]).tolist()]

    def within(self, spans: Sequence[Span]) -> np.ndarray:
        """For each token, whether it overlaps one of the spans."""
        flags = np.zeros(len(self.ids), bool)
        for tokens in self.covering(spans):
            flags[tokens] = True
        return flags


def token_ids(tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[list[int]]:
    return list(_encode(tokenizer, texts)["input_ids"]) if texts else []


def tokenize(tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[TokenizedText]:
    if not texts:
        return []
    encoded = _encode(tokenizer, texts, return_offsets_mapping=True)
    rows = zip(texts, encoded["input_ids"], encoded["offset_mapping"], strict=True)
    return [
        TokenizedText(text, np.array(ids, np.int64), np.array(offsets, np.int64).reshape(-1, 2))
        for text, ids, offsets in rows
    ]


def _encode(tokenizer: PreTrainedTokenizerBase, texts: list[str], **options: bool) -> Any:
    return tokenizer(
        texts, add_special_tokens=False, return_attention_mask=False, verbose=False, **options
    )


def surrounding_ids(tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after a single text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    ids, special = encoded["input_ids"], encoded["special_tokens_mask"]
    return ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]


def special_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The ids of built-in special tokens, such as padding, and of those from transforms."""
    markers = (n for n, token in tokenizer.added_tokens_decoder.items() if token.special)
    return sorted({*tokenizer.all_special_ids, *markers})


def check_tokenizer(tokenizer: PreTrainedTokenizerBase, *roles: str) -> None:
    """Require a fast tokenizer with a pad token and the special tokens in `roles`, such as mask."""
    if not tokenizer.is_fast:
        raise InputError(
            f"model.base: Its tokenizer, {type(tokenizer).__name__}, cannot tell which characters "
            "a token stands for, which this task needs. Choose a base with a tokenizer.json."
        )
    for role in (*roles, "pad"):
        if getattr(tokenizer, f"{role}_token") is None:
            raise InputError(
                f"model.base: Its tokenizer has no {role} token, which this task needs. Choose "
                f"another base, or save the tokenizer with `{role}_token` set."
            )
