"""Embedding texts by an encoder's own conventions. Callers pass a few thousand at a time."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from corpusmill.inference.features import batch_tokens
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import inputs_for, run_in_batches
from corpusmill.objectives.common.prompts import tokenize_with_prompt

if TYPE_CHECKING:
    from corpusmill.models.sentence_encoder import SentenceEncoder

# Where to split a long text, best first: after a sentence, after a word, anywhere.
_BREAKS = (re.compile(r"[.!?]\s|[。！？\n]"), re.compile(r"\s"))


def embed(
    encoder: "SentenceEncoder", texts: Sequence[str], prompt: str | None = None
) -> np.ndarray:
    """One vector for each of one or more texts, as sentence-transformers gives it.

    A long text is cut to the model's limit. Without a `prompt`, the model's default one is used.
    """
    prompt = encoder.conventions.default_prompt if prompt is None else prompt
    return _run(encoder, _tokenize(encoder, texts, prompt, encoder.max_length))


def embed_whole(encoder: "SentenceEncoder", texts: Sequence[str]) -> np.ndarray:
    """Like `embed`, but a long text is split into parts that fit, whose vectors are averaged."""
    prompt, limit = encoder.conventions.default_prompt, encoder.max_length
    parts: list[Example] = []
    owners: list[int] = []
    waiting = list(enumerate(texts))
    while waiting:
        # One token more than the limit shows that a text does not fit.
        examples = _tokenize(encoder, [text for _, text in waiting], prompt, limit + 1)
        too_long = []
        for (owner, text), example in zip(waiting, examples, strict=True):
            if len(example["input_ids"]) > limit and len(text) > 1:
                too_long += [(owner, half) for half in _halves(text)]
            else:
                parts.append({name: ids[:limit] for name, ids in example.items()})
                owners.append(owner)
        waiting = too_long
    vectors = _run(encoder, parts)
    lengths = np.array([len(part["input_ids"]) for part in parts])
    weights = lengths / np.bincount(owners, lengths)[owners]
    averages = np.zeros((len(texts), vectors.shape[1]), np.float32)
    np.add.at(averages, owners, vectors * weights[:, None])
    return averages


def _halves(text: str) -> tuple[str, str]:
    middle, reach = len(text) // 2, len(text) // 4
    for pattern in _BREAKS:
        ends = [found.end() for found in pattern.finditer(text, middle - reach, middle + reach)]
        if ends:
            middle = min(ends, key=lambda end: abs(2 * end - len(text)))
            break
    return text[:middle], text[middle:]


def _tokenize(
    encoder: "SentenceEncoder", texts: Sequence[str], prompt: str, limit: int
) -> list[Example]:
    stripped = [text.strip() for text in texts]
    return tokenize_with_prompt(stripped, prompt, encoder.tokenizer, encoder.conventions, limit)


def _run(encoder: "SentenceEncoder", examples: Sequence[Example]) -> np.ndarray:
    import torch

    def run(batch: list[Example]) -> list[np.ndarray]:
        return list(encoder(**inputs_for(encoder.model, batch, encoder.tokenizer)).cpu().numpy())

    with torch.inference_mode():
        return np.array(run_in_batches(examples, batch_tokens(encoder.model), run))
