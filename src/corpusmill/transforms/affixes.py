"""Fixed text before or after each row's text."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import PLAIN_ROLES, Context, Transform
from corpusmill.transforms.columns import rewrite_role, text_roles
from corpusmill.vocab.words import SIDES

MARKER = re.compile(r"｟\S+｠|<[^\s<>]+>|>>[^\s<>]+<<")


class _Affix(Transform):
    needs_roles = PLAIN_ROLES
    breaks = ("tags",)
    is_main_process: ClassVar[bool]

    @abstractmethod
    def _tokens(self, side: str) -> list[str]: ...

    def specials(self, side: str) -> list[str]:
        return [token for token in self._tokens(side) if MARKER.fullmatch(token)]

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        for side in SIDES:
            if affix := " ".join(self._tokens(side)):
                # Only a side's first text, which spares a context and its answer offsets.
                for role in text_roles(rows, side)[:1]:
                    rows = rewrite_role(rows, role, partial(self._attach, affix))
        return rows

    def _attach(self, affix: str, texts: pa.Array) -> pa.Array:
        parts = (affix, texts) if self.is_main_process else (texts, affix)
        return pc.if_else(pc.equal(texts, ""), affix, pc.binary_join_element_wise(*parts, " "))

    def undo(self, texts: list[str], markers: Sequence[str]) -> list[str]:
        if not (tokens := self._tokens("target")):
            return texts
        # A decoder may have dropped a marker, or the space beside one.
        edge = r"(?!\w)" if self.is_main_process else r"(?<!\w)"
        parts = [
            f"(?:{re.escape(token)})?" if MARKER.fullmatch(token) else re.escape(token)
            for token in tokens
        ]
        affix = r"\s*".join(parts)
        if self.is_main_process:
            pattern = rf"\A\s*{affix}{edge if tokens[-1][-1].isalnum() else ''} ?"
        else:
            pattern = rf" ?{edge if tokens[0][0].isalnum() else ''}{affix}\s*\Z"
        return [re.sub(pattern, "", text, count=1) for text in texts]


class Prefix(_Affix):
    """Puts tokens before the text. One written as `｟x｠`, `<x>` or `>>x<<` is a special token."""

    is_main_process = True

    src_prefix: str = ""
    """What goes before the source."""
    tgt_prefix: str = ""
    """What goes before the target. It is removed from the model's outputs."""

    def _tokens(self, side: str) -> list[str]:
        return (self.src_prefix if side == "source" else self.tgt_prefix).split()


class Suffix(_Affix):
    """Puts tokens after the text. One written as `｟x｠`, `<x>` or `>>x<<` is a special token."""

    is_main_process = False

    src_suffix: str = ""
    """What goes after the source."""
    tgt_suffix: str = ""
    """What goes after the target. It is removed from the model's outputs."""

    def _tokens(self, side: str) -> list[str]:
        return (self.src_suffix if side == "source" else self.tgt_suffix).split()
