"""What a masked model must guess: random tokens in training, and fixed words in scoring."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.tokenizer.tokenized import Span, special_ids

_SCORED = 0.15
_MASKED, _RANDOMISED = 0.8, 0.1
UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
"""Thai, Lao, Chinese and Japanese, which put no space between words."""
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+")


def mask_tokens(
    examples: Sequence[Example], tokenizer: Any, random: np.random.Generator
) -> list[Example]:
    """BERT's noise. An example of nothing but special tokens is left out."""
    is_ordinary = np.ones(len(tokenizer), bool)
    is_ordinary[special_ids(tokenizer)] = False
    ordinary, mask_id = np.flatnonzero(is_ordinary), tokenizer.mask_token_id
    masked = []
    for example in examples:
        ids = np.array(example["input_ids"], np.int64)
        candidates = np.flatnonzero(is_ordinary[ids])
        if not len(candidates):
            continue
        scored = candidates[_choose(len(candidates), random)]
        labels = np.full(len(ids), IGNORED)
        labels[scored] = ids[scored]
        draws = random.random(len(scored))
        ids[scored[draws < _MASKED]] = mask_id
        randomised = scored[draws >= 1 - _RANDOMISED]
        ids[randomised] = random.choice(ordinary, len(randomised))
        masked.append(example | {"input_ids": ids, "labels": labels})
    return masked


class Worded(NamedTuple):
    text: str
    spans: list[Span]

    @classmethod
    def of(cls, text: str) -> Self:
        return cls(text, [match.span() for match in _WORD.finditer(text)])

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    def at(self, chosen: np.ndarray) -> list[str]:
        return list(compress(self.words, chosen))


def hidden_words(text: str) -> Worded:
    """The words that are scored. No tokenizer has a say, so all models face the same ones."""
    spans = Worded.of(text).spans
    return Worded(text, [spans[n] for n in _choose(len(spans), _row_random(text))])


def swap_words(text: str) -> tuple[Worded, np.ndarray]:
    """The text with another of its words in place of each hidden one, and which words changed."""
    original, random = Worded.of(text), _row_random(text)
    words = original.words
    kinds = list({word.casefold(): word for word in words}.values())
    places = {word.casefold(): place for place, word in enumerate(kinds)}
    changed = np.zeros(len(words), bool)
    for position in _choose(len(words), random) if len(kinds) > 1 else ():
        other = places[words[position].casefold()] + random.integers(1, len(kinds))
        words[position], changed[position] = kinds[other % len(kinds)], True
    parts, spans, done, length = [], [], 0, 0
    for word, (start, end) in zip(words, original.spans, strict=True):
        parts += [text[done:start], word]
        length += start - done + len(word)
        spans.append((length - len(word), length))
        done = end
    return Worded("".join(parts), spans), changed


def _row_random(text: str) -> np.random.Generator:
    """Seeded by letters and digits alone, which transforms of case and punctuation leave."""
    return np.random.default_rng(xxh3_64_intdigest(re.sub(r"\W", "", text.casefold()).encode()))


def _choose(count: int, random: np.random.Generator) -> np.ndarray:
    """15% of the positions on average, and at least one, in order."""
    return np.sort(random.permutation(count)[: max(1, int(count * _SCORED + random.random()))])
