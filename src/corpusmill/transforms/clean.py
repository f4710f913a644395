"""Dropping rows that look like crawling or alignment errors."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, permutations
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from corpusmill.transforms.base import Context, Transform
from corpusmill.transforms.columns import have_calls, roles_with_words, to_mask
from corpusmill.transforms.ragged import positions, sum_by_row
from corpusmill.transforms.unspaced import LETTERS, WordCounts, estimate_words
from corpusmill.utils.errors import InputError, require_extra
from corpusmill.vocab.words import Words, plain_text

_SAME_CHAR = re.compile(r"(\D)\1{3}")
_SAME_UNSPACED_WORD = re.compile(rf"([{LETTERS}]{{2,20}})\1\1")

Violations = Iterator[tuple[str, np.ndarray]]
"""Each rule's name, and a mask of the rows that break it."""


def _script(name: str) -> str:
    name = name.title()
    try:
        pc.match_substring_regex("", rf"\p{{{re.escape(name)}}}")
    except pa.ArrowInvalid:
        raise ValueError(f"'{name}' is not a Unicode script, such as Latin or Han.") from None
    return name


def _languages(codes: tuple[str, ...]) -> tuple[str, ...]:
    if codes:
        require_extra("py3langid", "langid", "The option langid")
    return tuple(code.lower() for code in codes)


Scripts = tuple[Annotated[str, AfterValidator(_script)], ...]


class Clean(Transform):
    """Drops rows that are empty, copied, repetitive, odd in length or in the wrong language."""

    version = 2
    breaks = ()
    at_inference = False

    src_eq_tgt: bool = True
    """Drop a row whose target is a copy of its source."""
    same_char: bool = True
    """Drop a text with the same character four times in a row, except digits and spaces."""
    same_word: bool = True
    """Drop a text with the same word three times in a row."""
    scripts_ok: Scripts = ()
    """Allow only these Unicode scripts. Digits, punctuation and accents are always allowed."""
    scripts_nok: Scripts = ()
    """Drop a text that has any character from these Unicode scripts."""
    avg_tok_min: NonNegativeFloat = 3
    """Minimum mean word length in characters, counting the spaces between words."""
    avg_tok_max: PositiveFloat | None = 20
    """Maximum mean word length. In scripts without spaces, the number of words is estimated."""
    src_tgt_ratio: float | None = Field(2, ge=1)
    """Maximum ratio of the two sides' word counts, after adding one to each."""
    langid: Annotated[tuple[str, ...], AfterValidator(_languages)] = ()
    """Allow only these languages, such as `[en, de]`. Needs the `langid` extra."""

    def libraries(self) -> tuple[str, ...]:
        return ("py3langid",) if self.langid else ()

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        keep = np.ones(len(rows), bool)
        for rule, broken in self._violations(rows):
            context.statistics[f"dropped_{rule}"] += int((keep & broken).sum())
            keep &= ~broken
        return context.keep(rows, keep)

    def _violations(self, rows: pa.Table) -> Violations:
        counts = {}
        for role in roles_with_words(rows):
            texts = plain_text(rows, role)
            words = Words.of(texts)
            counts[role] = estimate_words(texts, words)
            # An answer that only calls a tool has no text to judge.
            only_calls = (words.counts == 0) & have_calls(rows, role)
            checks = self._check_words(texts, words, counts[role]), self._check_language(texts)
            yield from ((rule, broken & ~only_calls) for rule, broken in chain(*checks))
        if {"source", "target"} <= counts.keys():
            if self.src_eq_tgt:
                sides = (pc.utf8_trim_whitespace(rows[role]) for role in ("source", "target"))
                yield "copy", to_mask(pc.equal(*sides).combine_chunks())
            if self.src_tgt_ratio:
                for one, other in permutations((counts["source"], counts["target"])):
                    yield "length_ratio", one.fewest + 1 > self.src_tgt_ratio * (other.most + 1)

    def _check_words(self, texts: pa.Array, words: Words, bounds: WordCounts) -> Violations:
        counts = words.counts
        yield "empty", counts == 0
        distinct = words.flat.dictionary_encode()
        ids = distinct.indices.to_numpy()
        if self.same_char:
            has_run = np.array(list(map(_SAME_CHAR.search, distinct.dictionary.to_pylist())), bool)
            yield "same_char", sum_by_row(has_run[ids], counts) > 0
        if self.same_word:
            third = (ids == np.roll(ids, 1)) & (ids == np.roll(ids, 2)) & (positions(counts) >= 2)
            repeats = sum_by_row(third, counts) > 0
            unspaced = texts.filter(bounds.unspaced).to_pylist()
            repeats[bounds.unspaced] |= np.array([*map(_SAME_UNSPACED_WORD.search, unspaced)], bool)
            yield "same_word", repeats
        characters = sum_by_row(pc.utf8_length(words.flat).to_numpy(), counts) + counts - 1
        too_short = (characters < self.avg_tok_min * counts) & ~bounds.unspaced
        if too_short.any():
            # One character of Korean is a syllable, of two or three letters.
            syllables = pc.count_substring_regex(texts.filter(too_short), r"\p{Hangul}").to_numpy()
            letters = characters[too_short] + 1.5 * syllables
            too_short[too_short] = letters < self.avg_tok_min * counts[too_short]
        too_long = characters / np.maximum(bounds.most, 1) > (self.avg_tok_max or np.inf)
        yield "word_length", too_short | too_long

    def _check_language(self, texts: pa.Array) -> Violations:
        if self.scripts_ok:
            allowed = _any_of((*self.scripts_ok, "Common", "Inherited"))
            yield "script", to_mask(pc.match_substring_regex(texts, f"[^{allowed}]"))
        if self.scripts_nok:
            yield (
                "script",
                to_mask(pc.match_substring_regex(texts, f"[{_any_of(self.scripts_nok)}]")),
            )
        if self.langid:
            identifier = _identifier()
            if unknown := set(self.langid) - set(identifier.labels):
                code, known = min(unknown), ", ".join(sorted(identifier.labels))
                raise InputError(f"clean: langid has no language '{code}'. Choose from: {known}.")
            found = [identifier.classify(text)[0] for text in texts.to_pylist()]
            yield "language", ~np.isin(found, self.langid)


def _any_of(scripts: tuple[str, ...]) -> str:
    return "".join(rf"\p{{{script}}}" for script in scripts)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
