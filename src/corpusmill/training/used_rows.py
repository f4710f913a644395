"""Training only those embedding rows that the data uses, with the same result.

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
    """False for language models: their heads, masks and decoders read other rows too."""
    if model.get_output_embeddings() is not None or model.config.is_encoder_decoder:
        return False
    table = model.get_input_embeddings()
    holders = sum(p is table.weight for _, p in model.named_parameters(remove_duplicate=False))
    return type(table) is torch.nn.Embedding and table.weight.requires_grad and holders == 1


@contextmanager
def only_used_rows(model: Any, examples: Iterable[Example]) -> Iterator[None]:
    table = model.get_input_embeddings()
    full, padding = table.weight, table.padding_idx
    ids = set(chain.from_iterable(example["input_ids"] for example in examples))
    used = torch.tensor(sorted(ids | {model.config.pad_token_id, padding or 0}), device=full.device)
    # An id that is not listed lands past the end, and so raises instead of training another row.
    places = torch.full((len(full),), len(used) + 1, device=full.device)
    places[used] = torch.arange(len(used), device=full.device)
    # The last row is ones that nothing looks up: it records what weight decay does to such rows.
    table.weight = torch.nn.Parameter(torch.cat([full.data[used], torch.ones_like(full.data[:1])]))
    table.padding_idx = None if padding is None else int(places[padding])
    hook = table.register_forward_pre_hook(lambda _, given: (places[given[0]],))
    try:
        yield
    finally:
        hook.remove()
        full.data *= table.weight.data[-1]
        full.data[used] = table.weight.data[:-1]
        table.weight, table.padding_idx = full, padding
