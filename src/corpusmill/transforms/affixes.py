"""Adding fixed text before or after each row's text."""

import re
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import OPTION_PREFIX, PLAIN_ROLES, Context, Transform
from corpusmill.transforms.columns import rewrite_role, string_roles
from corpusmill.vocab.words import SIDES

MARKER = re.compile(r"｟\S+｠|<[^\s<>]+>|>>[^\s<>]+<<")


class _Affix(Transform):
    needs_roles = PLAIN_ROLES
    breaks = ("tags",)
    is_prefix: ClassVar[bool]

    def _tokens(self, side: str) -> list[str]:
        option = OPTION_PREFIX[side] + ("prefix" if self.is_prefix else "suffix")
        return str(getattr(self, option)).split()

    def specials(self, side: str) -> list[str]:
        return [token for token in self._tokens(side) if MARKER.fullmatch(token)]

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        for side in SIDES:
            if affix := " ".join(self._tokens(side)):
                # Only the side's first role changes, so answer offsets in a context stay valid.
                for role in string_roles(rows, side)[:1]:
                    rows = rewrite_role(rows, role, partial(self._attach, affix))
        return rows

    def _attach(self, affix: str, texts: pa.Array) -> pa.Array:
        pair = (affix, texts) if self.is_prefix else (texts, affix)
        return pc.if_else(pc.equal(texts, ""), affix, pc.binary_join_element_wise(*pair, " "))

    def undo(self, texts: list[str], markers: Sequence[str]) -> list[str]:
        if not (tokens := self._tokens("target")):
            return texts
        # A decoder may have dropped a marker, or the space beside one.
        affix = r"\s*".join(
            f"(?:{re.escape(token)})?" if MARKER.fullmatch(token) else re.escape(token)
            for token in tokens
        )
        if self.is_prefix:
            word_end = r"(?!\w)" if tokens[-1][-1].isalnum() else ""
            pattern = rf"\A\s*{affix}{word_end} ?"
        else:
            word_start = r"(?<!\w)" if tokens[0][0].isalnum() else ""
            pattern = rf" ?{word_start}{affix}\s*\Z"
        return [re.sub(pattern, "", text, count=1) for text in texts]


class Prefix(_Affix):
    """Prepends text. Words written as `｟x｠`, `<x>` or `>>x<<` become special tokens."""

    is_prefix = True

    src_prefix: str = ""
    """Text to put before the source."""
    tgt_prefix: str = ""
    """Text to put before the target. It is removed from the model's outputs."""


class Suffix(_Affix):
    """Appends text. Words written as `｟x｠`, `<x>` or `>>x<<` become special tokens."""

    is_prefix = False

    src_suffix: str = ""
    """Text to put after the source."""
    tgt_suffix: str = ""
    """Text to put after the target. It is removed from the model's outputs."""
