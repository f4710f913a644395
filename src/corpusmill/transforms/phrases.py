"""Finding a dictionary's phrases in a text as whole words, and writing tokens around them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import ahocorasick
import regex

from corpusmill.transforms.columns import marker_pattern

Entry = TypeVar("Entry")

# In scripts without spaces, a phrase can start and end at any character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}]"
_LETTERS = rf"[\w--{_UNSPACED}]+"
_WORD = regex.compile(
    rf"{_LETTERS}(?:-{_LETTERS}|[.,]\d+)*|\ufffc+|\S\p{{M}}*", flags=regex.VERSION1
)


class Sentence(NamedTuple):
    """A text's words and punctuation marks. `T-shirt` and `3.5` are one word; `l'eau` is not."""

    text: str
    words: list[str]
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, text: str, markers: Sequence[str] = ()) -> "Sentence":
        # Markers are blanked out, so that no phrase is found inside one.
        visible = marker_pattern(markers).sub(lambda found: "\ufffc" * len(found[0]), text)
        found = list(_WORD.finditer(visible))
        words = [unicodedata.normalize("NFC", word[0]) for word in found]
        return cls(text, words, [word.span() for word in found])

    def with_tokens(self, insertions: Iterable["Insertion"]) -> str:
        """The text with each insertion's tokens set off by spaces. They must not overlap."""
        parts, done = [], 0
        for place, before, after in sorted(insertions):
            start, end = self.spans[place.start][0], self.spans[place.end - 1][1]
            parts += [self.text[done:start], before, self.text[start:end], after]
            done = end
        if not parts:
            return self.text
        return " ".join(filter(None, map(str.strip, [*parts, self.text[done:]])))


class Place(NamedTuple):
    """The words of a sentence from `start` up to `end`."""

    start: int
    end: int

    def overlaps(self, other: "Place") -> bool:
        return self.start < other.end and other.start < self.end


class Insertion(NamedTuple):
    place: Place
    before: str
    after: str


class PhraseTable(Generic[Entry]):
    """Entries that are looked up by their words. One phrase can have several."""

    def __init__(self, entries: Iterable[tuple[Sequence[str], Entry]]) -> None:
        by_phrase = defaultdict(list)
        for words, entry in entries:
            by_phrase[tuple(words)].append(entry)
        self._automaton = ahocorasick.Automaton()
        for words, found in by_phrase.items():
            self._automaton.add_word(_between_spaces(words), (len(words), found))
        self._automaton.make_automaton()

    def find(self, words: Sequence[str]) -> list[tuple[Place, list[Entry]]]:
        """Every occurrence, from left to right, and the longest first where two start together."""
        if not len(self._automaton):
            return []
        text, found = _between_spaces(words), []
        for last, (size, entries) in self._automaton.iter(text):
            end = text.count(" ", 0, last)
            found.append((Place(end - size, end), entries))
        return sorted(found, key=lambda each: (each[0].start, -each[0].end))


def _between_spaces(words: Sequence[str]) -> str:
    """With a space at either end, a phrase cannot match a part of a word."""
    return f" {' '.join(words)} "


def places_of(phrase: list[str], words: list[str]) -> Iterator[Place]:
    for start in range(len(words) - len(phrase) + 1):
        if words[start : start + len(phrase)] == phrase:
            yield Place(start, start + len(phrase))
