"""Finding the text that a base's tokenizer cannot write, or writes letter by letter."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice
from typing import Any

from tokenizers import Tokenizer

# Tokens per letter. Scripts that a base was trained on take 0.2 to 0.6.
_SHREDDED = 0.8
_WORDS_TO_JUDGE_BY = 20_000

MIN_WORTH = 100
"""What a new piece must earn: 5 uses in a shredded script, or 100 uses in any other."""
_WORTH_IN_SHREDDED_SCRIPT = 20


@cache
def script(character: str) -> str | None:
    """Such as LATIN or BENGALI; None for all but letters and their marks."""
    if unicodedata.category(character)[0] not in "LM":
        return None
    return unicodedata.name(character, "?").split()[0]


def normalized(backend: Tokenizer, text: str) -> str:
    return str(backend.normalizer.normalize_str(text)) if backend.normalizer else text


def chunks(backend: Tokenizer, text: str) -> list[str]:
    """The stretches that the tokenizer's model sees, in its own notation."""
    text = normalized(backend, text)
    if not backend.pre_tokenizer:
        return [text]
    return [chunk for chunk, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


def encode_words(backend: Tokenizer, words: Mapping[str, int]) -> Iterator[tuple[str, Any]]:
    """Each word with its encoding after a space. Offsets count that space."""
    remaining = iter(words)
    while batch := list(islice(remaining, 4096)):
        encodings = backend.encode_batch([f" {word}" for word in batch], add_special_tokens=False)
        yield from zip(batch, encodings, strict=True)


def shredded_scripts(backend: Tokenizer, words: Mapping[str, int]) -> frozenset[str]:
    runs: Counter[str] = Counter()
    for word, count in islice(words.items(), _WORDS_TO_JUDGE_BY):
        for name, run in groupby(word, script):
            if name:
                runs["".join(run)] += count
    tokens: Counter[str | None] = Counter()
    letters: Counter[str | None] = Counter()
    for text, encoding in encode_words(backend, runs):
        tokens[script(text[0])] += len(encoding) * runs[text]
        letters[script(text[0])] += len(text) * runs[text]
    return frozenset(name for name in letters if name and tokens[name] >= _SHREDDED * letters[name])


@dataclass(frozen=True)
class Gaps:
    """Where new pieces help. Any other piece would only unsettle what the base knows."""

    scripts: frozenset[str]
    letters: frozenset[str]
    """Letters for which the base has no token of their own."""

    def worth(self, text: str) -> int:
        """What one use of a piece for `text` earns towards MIN_WORTH."""
        if not self.scripts.isdisjoint(map(script, text)):
            return _WORTH_IN_SHREDDED_SCRIPT
        return 0 if self.letters.isdisjoint(text) else 1
