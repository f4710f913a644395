"""Unicode and white-space normalisation and, optionally, Moses's punctuation rules."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.transforms import columns
from corpusmill.transforms.base import Context, Transform
from corpusmill.vocab.words import SIDES

# Joiners, direction marks and the zero-width space are kept: many scripts spell with them.
_INVISIBLE = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ufeff]")
_LINE_END = re.compile(r"\r\n?")
_ODD_SPACE = re.compile(r"[^\S\n\t ]")
_GAP_AFTER_WORD = re.compile(r"(?<=\S)(?:[ \t]{2,}|\t)")
# Most rows need no change, and this pattern lets Arrow skip them much faster than Python could.
_MAYBE_UNTIDY = r"[^ -~\x{a1}-\x{2ff}\x{2010}-\x{2027}]|  |^ | $"


def _tidy(text: str) -> str:
    text = _LINE_END.sub("\n", _INVISIBLE.sub("", text))
    text = _GAP_AFTER_WORD.sub(" ", _ODD_SPACE.sub(" ", text))
    return unicodedata.normalize("NFC", text.strip())


def _tidy_all(texts: pa.Array) -> pa.Array:
    suspects = columns.to_mask(pc.match_substring_regex(texts, _MAYBE_UNTIDY))
    return columns.rewrite_where(texts, suspects, columns.each_text(_tidy))


class Normalize(Transform):
    """Applies Unicode NFC, collapses white space and removes control characters.

    Setting a side's language also applies Moses's rules for punctuation, quotes and numbers.
    """

    breaks = ("answers",)

    src_lang: str = ""
    """The source language, such as `en`. Turns Moses's rules on for the source."""
    tgt_lang: str = ""
    """The target language. Turns Moses's rules on for the target."""
    penn: bool = True
    """Moses: turn Penn Treebank quotes into plain ones."""
    norm_quote_commas: bool = True
    """Moses: move commas and full stops inside or outside closing quotes, to suit the language."""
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
            for role in columns.roles_with_words(rows, side):
                if language:
                    moses = columns.around_markers(_moses(self, language), context.markers)
                    rows = columns.rewrite_role(rows, role, columns.each_text(moses))
                rows = columns.rewrite_role(rows, role, _tidy_all)
        context.statistics["changed"] += columns.count_changed(before, rows)
        return rows


@cache
def _moses(options: Normalize, language: str) -> Callable[[str], str]:
    from sacremoses import MosesPunctNormalizer

    switches = options.model_dump(exclude={"src_lang", "tgt_lang"})
    code = re.split("[-_]", language)[0].lower()
    normalize = MosesPunctNormalizer(code, **switches).normalize
    # Moses strips its result, which would attach it to a neighbouring marker.
    return lambda text: f" {normalize(text)} "
