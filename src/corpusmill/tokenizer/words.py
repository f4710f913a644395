"""The weighted words that a tokenizer is trained on, read from the vocab step's counts."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpusmill.vocab.words import SIDES

# SentencePiece's memory grows with the length of the distinct words, so that is what is capped.
MAX_CHARACTERS = 3_000_000
# Without spaces a "word" is a whole line, and SentencePiece skips very long ones.
_LONGEST_WORD = 256


class Targets(NamedTuple):
    """The words and white space that a model must be able to generate."""

    words: Collection[str] = ()
    spaces: Collection[str] = ()
    """In the form that `Words.white_space` returns."""


def read_words(
    counts: Path,
    temperature: float = 1.0,
    max_characters: int = MAX_CHARACTERS,
    sides: Collection[str] = SIDES,
) -> dict[str, int]:
    """Each word's count over all corpora, most frequent first, with small corpora scaled up.

    Beyond `max_characters`, the rarest words are dropped, but their characters are kept.
    """
    weights = _corpus_weights(counts, temperature)
    words: Counter[str] = Counter()
    dropped_characters: set[str] = set()
    characters = 0
    for corpus, token, count in _rows(counts, sides):
        for start in range(0, len(token), _LONGEST_WORD):
            word = token[start : start + _LONGEST_WORD]
            characters += 0 if word in words else len(word)
            words[word] += round(count * weights.get(corpus, 1))
        if characters > 2 * max_characters:
            words = _most_frequent(words, max_characters, dropped_characters)
            characters = sum(map(len, words))
    words = _most_frequent(words, max_characters, dropped_characters)
    # Each is doubled, because WordPiece has different tokens for a word's start and its inside.
    words.update(character * 2 for character in sorted(dropped_characters))
    return dict(words)


def _rows(counts: Path, sides: Collection[str] = SIDES) -> Iterator[tuple[str, str, int]]:
    with pq.ParquetFile(counts) as file:
        for batch in file.iter_batches(8192):
            chosen = batch.filter(pc.is_in(batch["side"], pa.array(sides, pa.string())))
            columns = (chosen[name].to_pylist() for name in ("corpus", "token", "count"))
            yield from zip(*columns, strict=True)


def _corpus_weights(counts: Path, temperature: float) -> dict[str, float]:
    if temperature == 1:
        return {}
    sizes: Counter[str] = Counter()
    for corpus, token, count in _rows(counts):
        sizes[corpus] += len(token) * count
    largest = max(sizes.values(), default=0)
    return {name: (largest / size) ** (1 - 1 / temperature) for name, size in sizes.items() if size}


def _most_frequent(
    words: Mapping[str, int], budget: int, dropped_characters: set[str]
) -> Counter[str]:
    kept: Counter[str] = Counter()
    # Ties are broken by hash, because alphabetical order would drop whole scripts first.
    for word in sorted(words, key=lambda word: (-words[word], zlib.crc32(word.encode()), word)):
        budget -= len(word)
        if budget >= 0:
            kept[word] = words[word]
        else:
            dropped_characters.update(word)
    return kept
