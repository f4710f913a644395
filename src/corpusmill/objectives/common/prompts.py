"""Tokenizing texts for an embedding model, as sentence-transformers does."""

from collections.abc import Sequence

from corpusmill.models import hf
from corpusmill.models.embedding_config import EmbeddingConfig
from corpusmill.models.runtimes import PROMPT_MASK
from corpusmill.objectives.common.base import Example


def tokenize_with_prompt(
    texts: Sequence[str],
    prompt: str,
    tokenizer: hf.Tokenizer,
    conventions: EmbeddingConfig,
    limit: int,
) -> list[Example]:
    """Each text after the prompt, cut to `limit` tokens."""
    # The first entry is the prompt alone, whose tokens may have to be counted.
    texts = [prompt + text for text in ("", *texts)]
    if conventions.lowercase:
        texts = [text.lower() for text in texts]
    encoded = tokenizer(texts, truncation=True, max_length=limit, return_attention_mask=False)
    rows = (dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True))
    # Without start and end tokens, as in GPT-2, an empty text would have no tokens at all.
    padding = {name: [0] for name in encoded} | {"input_ids": [tokenizer.pad_token_id]}
    alone, *examples = (row if row["input_ids"] else dict(padding) for row in rows)
    if not conventions.include_prompt:
        # The start token counts as part of the prompt, and the end token does not.
        ids = alone["input_ids"]
        count = len(ids) - (ids[-1] in tokenizer.all_special_ids) if prompt else 0
        for example in examples:
            example[PROMPT_MASK] = [int(n < count) for n in range(len(example["input_ids"]))]
    return examples
