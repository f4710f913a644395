"""Computing once the tokens that all rows of a batch start with, such as a list of tools.

The rows then attend to the prefix's keys and values. Gradients flow back through those, so losses,
gradients and answers are those of whole rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from corpusmill.models.types import Module, Tensor, Tensors
from corpusmill.objectives.common.per_token import PREFIX_IDS

# A shorter prefix saves less than a further forward pass costs.
_MIN_TOKENS = 64
# These keep nothing between tokens but keys and values. The tests hold each to its own results.
MODEL_TYPES = (
    *("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"),
    *("granite", "olmo2", "phi3", "smollm3", "gpt2", "gpt_neox"),
)


def common_length(rows: Sequence[ArrayLike], limit: int) -> int:
    """How many of their first `limit` tokens the rows share; 0 if sharing those does not pay."""
    if len(rows) < 2 or limit < _MIN_TOKENS:
        return 0
    starts = np.stack([np.asarray(row)[:limit] for row in rows])
    length = int(np.append((starts != starts[0]).any(0), True).argmax())
    return length if length >= _MIN_TOKENS else 0


def can_share(model: Module) -> bool:
    import torch

    from corpusmill.models.projection import transformers_model

    if torch.compiler.is_compiling():
        return False
    inner = transformers_model(model)
    has_own_code = not type(inner).__module__.startswith("transformers.")
    if has_own_code or inner.config.model_type not in MODEL_TYPES:
        return False
    rope = str(getattr(inner.config, "rope_parameters", None))
    return not (
        # These rotate the same position differently in a longer row.
        any(kind in rope for kind in ("dynamic", "longrope"))
        # A checkpointed layer keeps no keys and values.
        or inner.is_activation_checkpointing
        # NEFTune scales its noise by the length of the row.
        or hasattr(inner.get_input_embeddings(), "neftune_noise_alpha")
        # Under FSDP all ranks must make the same number of passes.
        or any(type(module).__name__.startswith("FSDP") for module in model.modules())
    )


def prefix_cache(model: Module, prefix_ids: Tensor) -> Any:
    """The keys and values of a batch of one row."""
    from transformers import DynamicCache

    cache = DynamicCache()
    model(input_ids=prefix_ids, cache=cache, use_cache=True, logits_to_keep=1)
    return cache


def repeated(cache: Any, rows: int) -> Any:
    """A copy of a prefix's cache for a batch, to which a forward pass can append."""
    from transformers import DynamicCache

    copy = DynamicCache()
    for number, layer in enumerate(cache.layers):
        keys, values = (each.expand(rows, -1, -1, -1) for each in (layer.keys, layer.values))
        copy.update(keys, values, number)
    return copy


def after_prefix(model: Module, batch: Tensors) -> tuple[Tensors, Any]:
    """The rest of each row, and the cache to continue from; or the whole batch, and None."""
    if PREFIX_IDS not in batch or not can_share(model):
        return batch, None
    (rows, width), length = batch["input_ids"].shape, batch[PREFIX_IDS].shape[1]
    # The positions index the flattened batch, in which every row gets shorter.
    positions = batch["positions"] - (batch["positions"] // width + 1) * length
    rest = {"input_ids": batch["input_ids"][:, length:].contiguous(), "positions": positions}
    return batch | rest, repeated(prefix_cache(model, batch[PREFIX_IDS]), rows)
