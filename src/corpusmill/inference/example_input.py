"""A made-up input for a model. A real row would be published, and `forget` could not erase it."""

from typing import Any

from corpusmill.inference.export_config import ExportConfig

_TEXT = "The parcel is late."
_MASKED_TEXT = "The parcel is [MASK]."
_QUESTION = "What is late?"
_BY_ROLE: dict[str, Any] = {
    "text_pair": "It has not come.",
    "question": _QUESTION,
    "tokens": ["The", "parcel", "is", "in", "Oslo", "."],
    "messages": [{"role": "user", "content": _QUESTION}],
}


def example_input(config: ExportConfig) -> dict[str, Any]:
    """A value for each role that the model's inputs have."""
    if config.gives_vectors:
        return {"query": _QUESTION}
    if config.task == "reranking":
        return {"query": _QUESTION, "document": _TEXT}
    text = _MASKED_TEXT if config.task == "masked-lm" else _TEXT
    roles = config.inputs or config.objective().inputs[:1]
    return {role: _BY_ROLE.get(role, text) for role in roles}
