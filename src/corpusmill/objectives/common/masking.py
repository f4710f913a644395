"""What a masked model must predict: random tokens in training, and fixed words in evaluation."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from corpusmill.models import hf
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.tokenizer.tokenized import Span, special_ids

_SCORED_FRACTION = 0.15
_MASKED, _RANDOMISED = 0.8, 0.1
UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
"""Thai, Lao, Chinese and Japanese, which put no space between words."""
_WORD = re.compile(rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+")


def mask_tokens(
    examples: Sequence[Example], tokenizer: hf.Tokenizer, random: np.random.Generator
) -> list[Example]:
    """BERT's 80/10/10 masking. An example of nothing but special tokens is left out."""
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


class Words(NamedTuple):
    """A text, and the character spans of its words."""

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


def hidden_words(text: str) -> Words:
    """The words to mask in evaluation. They depend on no tokenizer, so all models get the same."""
    spans = Words.of(text).spans
    return Words(text, [spans[n] for n in _choose(len(spans), _row_random(text))])


def swap_words(text: str) -> tuple[Words, np.ndarray]:
    """The text with another of its words in place of each hidden one, and which words changed."""
    original, random = Words.of(text), _row_random(text)
    words = original.words
    distinct = list({word.casefold(): word for word in words}.values())
    places = {word.casefold(): place for place, word in enumerate(distinct)}
    changed = np.zeros(len(words), bool)
    if len(distinct) > 1:
        for position in _choose(len(words), random):
            other = places[words[position].casefold()] + random.integers(1, len(distinct))
            words[position], changed[position] = distinct[other % len(distinct)], True
    segments, spans, done, length = [], [], 0, 0
    for word, (start, end) in zip(words, original.spans, strict=True):
        segments += [text[done:start], word]
        length += start - done + len(word)
        spans.append((length - len(word), length))
        done = end
    return Words("".join(segments), spans), changed


def _row_random(text: str) -> np.random.Generator:
    """Seeded by letters and digits alone, so that case and punctuation transforms do not matter."""
    return np.random.default_rng(xxh3_64_intdigest(re.sub(r"\W", "", text.casefold()).encode()))


def _choose(count: int, random: np.random.Generator) -> np.ndarray:
    """15% of the positions on average, and at least one, in order."""
    order = random.permutation(count)
    return np.sort(order[: max(1, int(count * _SCORED_FRACTION + random.random()))])
