"""One spelling for text that looks the same and, on request, Moses's punctuation rules."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import (
    around_markers,
    count_changed,
    each_text,
    flags,
    rewrite_role,
    rewrite_where,
    worded_roles,
)
from corpusmill.vocab.words import SIDES

# Joiners, direction marks and the zero-width space are spelling in many scripts, so they stay.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff]")
_LINE_END = re.compile(r"\r\n?")
_ODD_SPACE = re.compile(r"[^\S\n\t ]")
_GAP_AFTER_WORD = re.compile(r"(?<=\S)(?:[ \t]{2,}|\t)")
# Most rows are tidy already, and Arrow rules those out far faster than Python could.
_MAYBE_UNTIDY = r"[^ -~\x{a1}-\x{2ff}\x{2010}-\x{2027}]|  |^ | $"


def _tidy(text: str) -> str:
    text = _LINE_END.sub("\n", _INVISIBLE.sub("", text))
    text = _GAP_AFTER_WORD.sub(" ", _ODD_SPACE.sub(" ", text))
    return unicodedata.normalize("NFC", text.strip())


def _tidy_all(texts: pa.Array) -> pa.Array:
    suspects = flags(pc.match_substring_regex(texts, _MAYBE_UNTIDY))
    return rewrite_where(texts, suspects, each_text(_tidy))


class Normalize(Transform):
    """Composes accents (NFC), evens out spaces and removes control characters.

    Naming a side's language adds Moses's rules for punctuation, quotes and numbers there.
    """

    breaks = ("answers",)

    src_lang: str = ""
    """The source language, such as `en`. Turns Moses's rules on for the source."""
    tgt_lang: str = ""
    """The target language. Turns Moses's rules on for the target."""
    penn: bool = True
    """Moses: turn Penn Treebank quotes into plain ones."""
    norm_quote_commas: bool = True
    """Moses: put commas and stops on the side of a closing quote that the language prefers."""
    norm_numbers: bool = True
    """Moses: turn a no-break space between digits into the language's separator."""
    pre_replace_unicode_punct: bool = False
    """Moses: first turn full-width punctuation into ASCII."""
    post_remove_control_chars: bool = False
    """Moses: also remove joiners, direction marks and all other format characters."""

    def libraries(self) -> tuple[str, ...]:
        return ("sacremoses",) if self.src_lang or self.tgt_lang else ()

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        before = rows
        for side, language in zip(SIDES, (self.src_lang, self.tgt_lang), strict=True):
            for role in worded_roles(rows, side):
                if language:
                    moses = around_markers(
                        partial(_padded, _moses(self, language)), context.markers
                    )
                    rows = rewrite_role(rows, role, each_text(moses))
                rows = rewrite_role(rows, role, _tidy_all)
        context.statistics["changed"] += count_changed(before, rows)
        return rows


def _padded(change: Callable[[str], str], text: str) -> str:
    # Moses strips its result, which would glue it to a marker beside it.
    return f" {change(text)} "


@cache
def _moses(options: Normalize, language: str) -> Callable[[str], str]:
    from sacremoses import MosesPunctNormalizer

    switches = options.model_dump(exclude={"src_lang", "tgt_lang"})
    code = re.split("[-_]", language)[0].lower()
    normalize: Callable[[str], str] = MosesPunctNormalizer(code, **switches).normalize
    return normalize
