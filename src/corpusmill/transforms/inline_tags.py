"""Teaching a translator to carry markup over, by tagging phrases that both sides have."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count, islice
from random import Random
from typing import Annotated, Self

import pyarrow as pa
from pydantic import AfterValidator, Field, model_validator

from corpusmill.config.settings import LocalFile, UnitFraction
from corpusmill.transforms import bilingual
from corpusmill.transforms.base import Context
from corpusmill.transforms.bilingual import BilingualTransform, PairFile, Token
from corpusmill.transforms.phrases import Insertion, PhraseTable, Place, Sentence, places_of

_PAIRED_PROBABILITY = 0.75

_Dictionary = PhraseTable[list[str]]
"""The words of a source phrase's translations."""


def _with_number_sign(tag: str) -> str:
    if tag.count("#") != 1:
        raise ValueError("Write # once, where the tag's number goes.")
    return tag


_Tag = Annotated[Token, AfterValidator(_with_number_sign)]


class InlineTags(BilingualTransform):
    """In training, puts the same numbered tags around a phrase and around its translation."""

    noise_options = ("tags_dictionary_path", "tags_corpus_ratio", "src_delimiter")

    tags_dictionary_path: LocalFile | None
    """A file of `source<TAB>target` phrases. With `null`, no tag is added."""
    tags_corpus_ratio: UnitFraction = 0.1
    """The probability that a row is tagged if it has a phrase, drawn anew every epoch."""
    max_tags: Annotated[int, Field(ge=1, le=1000)] = 12
    """The most phrases tagged in a row. Tags are numbered from 1 to twice this, less one."""
    paired_stag: _Tag = "｟ph_#_beg｠"
    """The tag before a phrase. Its number replaces `#`."""
    paired_etag: _Tag = "｟ph_#_end｠"
    """The tag after a phrase."""
    isolated_tag: _Tag = "｟ph_#_std｠"
    """A tag that stands alone."""
    src_delimiter: Token = bilingual.FUZZY_TOKEN
    """The source is not tagged after this token."""

    @model_validator(mode="after")
    def _check_file(self) -> Self:
        if self.tags_dictionary_path:
            bilingual.read_pairs(PairFile.at(self.tags_dictionary_path))
        return self

    def specials(self, side: str) -> list[str]:
        tags = (self.paired_stag, self.paired_etag, self.isolated_tag)
        return [_numbered(tag, number) for number in range(1, 2 * self.max_tags) for tag in tags]

    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        self._refuse_features(rows, context)
        rows = self._separate_tokens(rows, "source")
        if not context.may_drop or "target" not in rows.column_names:
            return rows
        rows = self._separate_tokens(rows, "target")
        if context.random is None or self.tags_dictionary_path is None:
            return rows
        dictionary = _load(PairFile.at(self.tags_dictionary_path))
        sources, targets = bilingual.texts_of(rows, "source"), bilingual.texts_of(rows, "target")
        seeds, tags = context.random.fork("tags").seeds.tolist(), set(self.specials("source"))
        for row in bilingual.drawn_rows(rows, context, self.tags_corpus_ratio):
            # New tags could repeat the numbers of those that a row came with.
            if tags.isdisjoint(f"{sources[row]} {targets[row]}".split()):
                sources[row], targets[row] = self._tag(
                    sources[row], targets[row], dictionary, context.markers, Random(seeds[row])
                )
        return bilingual.with_texts(rows, context, source=sources, target=targets)

    def _tag(
        self,
        source_text: str,
        target_text: str,
        dictionary: _Dictionary,
        markers: Sequence[str],
        random: Random,
    ) -> tuple[str, str]:
        own_text, delimiter, appended = source_text.partition(self.src_delimiter)
        source, target = Sentence.of(own_text, markers), Sentence.of(target_text, markers)
        phrases = list(islice(_shared_phrases(source, target, dictionary), self.max_tags))
        if not phrases:
            return source_text, target_text
        in_source, in_target = [], []
        for (source_place, target_place), tags in zip(phrases, self._tags(random), strict=False):
            in_source.append(Insertion(source_place, *tags))
            in_target.append(Insertion(target_place, *tags))
        tagged = f"{source.with_tokens(in_source)} {delimiter}{appended}".rstrip()
        return tagged, target.with_tokens(in_target)

    def _tags(self, random: Random) -> Iterator[tuple[str, str]]:
        """What goes before and after each phrase of a row."""
        # Numbering may start above 1, so that the model also meets the higher numbers.
        starts, weights = range(1, self.max_tags + 1), range(self.max_tags, 0, -1)
        paired, isolated = map(count, random.choices(starts, weights, k=2))
        while True:
            if random.random() < _PAIRED_PROBABILITY:
                number = next(paired)
                yield _numbered(self.paired_stag, number), _numbered(self.paired_etag, number)
            else:
                yield _numbered(self.isolated_tag, next(isolated)), ""


def _numbered(tag: str, number: int) -> str:
    return tag.replace("#", str(number))


def _shared_phrases(
    source: Sentence, target: Sentence, dictionary: _Dictionary
) -> Iterator[tuple[Place, Place]]:
    """The places of a source phrase and of its translation. No word is used twice."""
    free_from = 0
    taken: list[Place] = []
    for place, translations in dictionary.find(source.words):
        if place.start < free_from:
            continue
        found = (each for words in translations for each in places_of(words, target.words))
        if free := next((each for each in found if not any(map(each.overlaps, taken))), None):
            free_from = place.end
            taken.append(free)
            yield place, free


@lru_cache(8)
def _load(file: PairFile) -> _Dictionary:
    pairs = bilingual.read_pairs(file)
    return PhraseTable(
        (Sentence.of(source).words, Sentence.of(target).words) for source, target in pairs
    )
