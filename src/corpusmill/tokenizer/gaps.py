"""Finding the text that a base model's tokenizer cannot encode, or splits into single letters."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import groupby, islice

from tokenizers import Encoding, Tokenizer

# A script is fragmented at this many tokens per letter. Those a model knows take 0.2 to 0.6.
_FRAGMENTED = 0.8
_SAMPLE_WORDS = 20_000

MIN_SCORE = 100
"""The weighted uses that a new piece needs: 5 uses in a fragmented script, or 100 in another."""
_WEIGHT_IN_FRAGMENTED_SCRIPT = 20


@cache
def script(character: str) -> str | None:
    """The character's script, such as LATIN or BENGALI; None unless it is a letter or a mark."""
    if unicodedata.category(character)[0] not in "LM":
        return None
    return unicodedata.name(character, "?").split()[0]


def normalized(backend: Tokenizer, text: str) -> str:
    return str(backend.normalizer.normalize_str(text)) if backend.normalizer else text


def chunks(backend: Tokenizer, text: str) -> list[str]:
    """The text after normalisation and pre-tokenization, as the tokenizer's model receives it."""
    text = normalized(backend, text)
    if not backend.pre_tokenizer:
        return [text]
    return [chunk for chunk, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


def encode_words(backend: Tokenizer, words: Mapping[str, int]) -> Iterator[tuple[str, Encoding]]:
    """Each word with its encoding after a leading space. Offsets include that space."""
    remaining = iter(words)
    while batch := list(islice(remaining, 4096)):
        encodings = backend.encode_batch([f" {word}" for word in batch], add_special_tokens=False)
        yield from zip(batch, encodings, strict=True)


class Gaps:
    """What the base tokenizer covers poorly. Pieces for other text would only disturb the model."""

    def __init__(self, backend: Tokenizer, words: Mapping[str, int], missing: set[str]) -> None:
        """`missing` are the letters for which the base has no token of their own."""
        runs: Counter[str] = Counter()
        for word, count in islice(words.items(), _SAMPLE_WORDS):
            for name, run in groupby(word, script):
                if name:
                    runs["".join(run)] += count
        tokens: Counter[str | None] = Counter()
        letters: Counter[str | None] = Counter()
        for text, encoding in encode_words(backend, runs):
            tokens[script(text[0])] += len(encoding) * runs[text]
            letters[script(text[0])] += len(text) * runs[text]
        self._fragmented = {name for name in letters if tokens[name] >= _FRAGMENTED * letters[name]}
        self._missing = missing

    def weight(self, text: str) -> int:
        """What one use of a piece for `text` counts towards MIN_SCORE."""
        if not self._fragmented.isdisjoint(map(script, text)):
            return _WEIGHT_IN_FRAGMENTED_SCRIPT
        return 0 if self._missing.isdisjoint(text) else 1
