"""Updating only the embeddings of tokens that occur in the data, which gives the same weights.

A small corpus uses a tenth of a vocabulary. The other rows never get a gradient, yet clearing,
clipping and stepping them takes a third of a small encoder's time on a CPU.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch

from corpusmill.objectives.common.base import Example


def can_skip_rows(model: Any) -> bool:
    """False for language models, whose heads, masks and decoders read other embeddings too."""
    if model.get_output_embeddings() is not None or model.config.is_encoder_decoder:
        return False
    table = model.get_input_embeddings()
    references = sum(p is table.weight for _, p in model.named_parameters(remove_duplicate=False))
    return type(table) is torch.nn.Embedding and table.weight.requires_grad and references == 1


@contextmanager
def only_used_rows(model: Any, examples: Iterable[Example]) -> Iterator[None]:
    """Swap the embedding matrix for one with the tokens of `examples`, and merge it back after."""
    table = model.get_input_embeddings()
    full, padding = table.weight, table.padding_idx
    ids = set(chain.from_iterable(example["input_ids"] for example in examples))
    used = torch.tensor(sorted(ids | {model.config.pad_token_id, padding or 0}), device=full.device)
    # Any other id maps past the end, so it raises an error instead of training the wrong row.
    row_of_id = torch.full((len(full),), len(used) + 1, device=full.device)
    row_of_id[used] = torch.arange(len(used), device=full.device)
    # An extra row of ones is never looked up, so it records the weight decay of the unused rows.
    table.weight = torch.nn.Parameter(torch.cat([full.data[used], torch.ones_like(full.data[:1])]))
    table.padding_idx = None if padding is None else int(row_of_id[padding])
    hook = table.register_forward_pre_hook(lambda _, inputs: (row_of_id[inputs[0]],))
    try:
        yield
    finally:
        hook.remove()
        full.data *= table.weight.data[-1]
        full.data[used] = table.weight.data[:-1]
        table.weight, table.padding_idx = full, padding
