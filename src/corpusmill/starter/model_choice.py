"""The base model of a starter recipe, and whether its tokenizer is extended."""

from collections.abc import Sequence
from typing import Any

_SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_PLAIN_DECODER = "distilbert/distilgpt2"
_BASES = {
    "seq2seq": "google-t5/t5-small",
    "causal-lm": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "preference": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "masked-lm": "google/bert_uncased_L-2_H-128_A-2",
    "token-detection": "google/bert_uncased_L-2_H-128_A-2",
    "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
    "reranking": "cross-encoder/ms-marco-MiniLM-L6-v2",
}


def model_settings(task: str, rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`rows` are the first training rows, by role."""
    model: dict[str, Any] = {"base": _BASES.get(task, _SMALL_ENCODER)}
    is_causal = task in ("causal-lm", "preference")
    if is_causal:
        model |= {"base": _PLAIN_DECODER} if "text" in rows[0] else {"lora": True}
    text = "".join(str(value)[:2000] for row in rows for value in row.values())
    other_script = sum(char > "\u00ff" and char.isalpha() for char in text) > len(text) / 100
    # The causal models' tokenizers work on bytes, so they cover every script.
    if task == "seq2seq" or (other_script and not is_causal):
        return {"tokenizer": {"mode": "extend"}, "model": model}
    return {"model": model}
