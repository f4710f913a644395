"""Appending the translation of a similar sentence to the source (Bulté and Tezcan, 2019)."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
import regex
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from rapidfuzz import fuzz, process

from corpusmill.config.settings import LocalFile, UnitFraction
from corpusmill.transforms import bilingual
from corpusmill.transforms.base import ORIGINAL_SOURCE, Context, Transform
from corpusmill.transforms.bilingual import BilingualTransform, PairFile, Token
from corpusmill.transforms.columns import marker_pattern
from corpusmill.transforms.docify import Docify

# A score takes one byte, and this many are computed at once.
_MAX_SCORES = 1 << 25
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


class FuzzyMatch(BilingualTransform):
    """Appends the translation of the most similar other sentence in a translation memory."""

    noise_options = ("fuzzy_corpus_ratio",)

    tm_path: LocalFile
    """The translation memory: a file with a source and its target on each line."""
    tm_delimiter: Annotated[str, Field(min_length=1)] = "\t"
    """What separates the two."""
    fuzzy_corpus_ratio: UnitFraction = 0.1
    """The probability that a training row gets its match, drawn anew every epoch."""
    fuzzy_threshold: Annotated[int, Field(ge=1, le=100)] = 70
    """The lowest similarity of a match, in percent of the characters."""
    fuzzy_token: Token = bilingual.FUZZY_TOKEN
    """The token between the source and the match's translation."""
    fuzzymatch_min_length: NonNegativeInt = 4
    """Sources with fewer characters are not matched, in the rows or in the memory."""
    fuzzymatch_max_length: PositiveInt = 70
    """Nor are those with more characters than this."""

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        pairs = bilingual.read_pairs(PairFile.at(self.tm_path, self.tm_delimiter))
        if not any(len(source) in self._lengths for source, _ in pairs):
            raise ValueError(
                f"No source in {self.tm_path} has from {self.fuzzymatch_min_length} to "
                f"{self.fuzzymatch_max_length} characters. Change fuzzymatch_min_length or "
                "fuzzymatch_max_length."
            )
        return self

    @property
    def _lengths(self) -> range:
        return range(self.fuzzymatch_min_length, self.fuzzymatch_max_length + 1)

    @property
    def needs_original(self) -> bool:
        """After a prefix or noise, a row's own entry would pass for a similar sentence."""
        return True

    def libraries(self) -> tuple[str, ...]:
        return ("rapidfuzz",)

    def specials(self, side: str) -> list[str]:
        return [self.fuzzy_token] if side == "source" else []

    def usage_errors(self, roles: Sequence[str], earlier: Sequence[Transform]) -> list[str]:
        errors = super().usage_errors(roles, earlier)
        if any(isinstance(other, Docify) for other in earlier):
            errors.append("matches single sentences, and 'docify' joins them. Keep one of the two.")
        return errors

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        self._refuse_features(rows, context)
        rows = self._separate_tokens(rows, "source")
        memory = _load(PairFile.at(self.tm_path, self.tm_delimiter), self._lengths)
        sources = bilingual.texts_of(rows, "source")
        originals = bilingual.texts_of(rows, ORIGINAL_SOURCE)
        queries = {
            row: query
            for row in bilingual.drawn_rows(rows, context, self.fuzzy_corpus_ratio)
            if len(query := bilingual.tidy(originals[row])) in self._lengths
            and self.fuzzy_token not in sources[row]
        }
        # Only training may look at a row's target.
        targets = bilingual.texts_of(rows, "target") if context.random else [""] * len(rows)
        markers = marker_pattern(context.markers)
        all_scores = memory.scores(list(queries.values()), self.fuzzy_threshold)
        for (row, query), scores in zip(queries.items(), all_scores, strict=True):
            scores[memory.own_entries(query, markers.sub("", targets[row]))] = 0
            if scores[best := int(scores.argmax())]:
                sources[row] = f"{sources[row].rstrip()} {self.fuzzy_token} {memory.targets[best]}"
        return bilingual.with_texts(rows, context, source=sources)


class _Memory:
    def __init__(self, pairs: Sequence[tuple[str, str]], lengths: range) -> None:
        self.sources: list[str] = []
        self.targets: list[str] = []
        self._translations: dict[str, list[str]] = defaultdict(list)
        self._entries_by_target: dict[str, list[int]] = defaultdict(list)
        for source, target in pairs:
            wording = _wording(target)
            self._translations[_wording(source)].append(wording)
            if len(source) in lengths:
                self._entries_by_target[wording].append(len(self.sources))
                self.sources.append(source)
                self.targets.append(target)

    def scores(self, queries: list[str], threshold: int) -> Iterator[np.ndarray]:
        """For each query, its similarity to every entry, or 0 below the threshold."""
        step = max(1, _MAX_SCORES // len(self.sources))
        for start in range(0, len(queries), step):
            yield from process.cdist(
                queries[start : start + step],
                self.sources,
                scorer=fuzz.ratio,
                score_cutoff=threshold,
                dtype=np.uint8,
            )

    def own_entries(self, source: str, target: str) -> list[int]:
        """The entries with this target, or with a translation that the memory has for `source`."""
        wordings = {_wording(target), *self._translations.get(_wording(source), ())}
        return [entry for each in wordings for entry in self._entries_by_target.get(each, ())]


def _wording(text: str) -> str:
    """Texts that differ only in case, spacing or punctuation count as the same sentence."""
    return str(_NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", text).casefold()))


@lru_cache(4)
def _load(file: PairFile, lengths: range) -> _Memory:
    return _Memory(bilingual.read_pairs(file), lengths)
