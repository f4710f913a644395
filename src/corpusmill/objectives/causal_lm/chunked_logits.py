"""A decoder's logits, a chunk of positions at a time.

For 2,048 positions and 128,000 tokens the logits take 1 GB, and the loss makes several copies.
Each chunk goes through the model's own `forward`, so that whatever its family does to the logits
still applies, but the transformer layers run only for the first.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, TypeVar

import torch
from torch.utils.checkpoint import checkpoint

from corpusmill.models.projection import transformers_model
from corpusmill.models.types import Module, Tensor, Tensors

T = TypeVar("T")
_LOGITS_AT_ONCE = 2**25


def map_chunks(
    model: Module,
    batch: Tensors,
    logits_of: Callable[[Tensors], Tensor],
    measure: Callable[[Tensor, Tensor], T],
) -> list[T]:
    """`measure` of each chunk's logits and targets."""
    inner = transformers_model(model)
    size = max(1, _LOGITS_AT_ONCE // inner.config.get_text_config().vocab_size)
    # torch.compile cannot follow a `forward` that is replaced, and fuses the loss's copies itself.
    whole = torch.compiler.is_compiling() or len(batch["positions"]) <= size
    if whole or (body := _body_of(inner)) is inner:
        return [measure(logits_of(batch), batch["targets"])]
    outputs: list[Any] = []

    def run(positions: Tensor, targets: Tensor) -> T:
        with _running_once(body, outputs):
            return measure(logits_of(batch | {"positions": positions}), targets)

    first, *others = zip(batch["positions"].split(size), batch["targets"].split(size), strict=True)
    results = [run(*first)]
    for chunk in others:
        # The backward pass computes this chunk's logits again, so that they need not be kept.
        results.append(checkpoint(run, *chunk, use_reentrant=False))
    return results


def _body_of(model: Any) -> Any:
    """The module with the transformer layers. OPT's head, for one, skips `base_model`."""
    return getattr(model.base_model, "decoder", model.base_model)


@contextmanager
def _running_once(body: Any, outputs: list[Any]) -> Iterator[None]:
    """Make `body` return what is in `outputs`, or else run and put its output there."""
    forward, was_replaced = body.forward, "forward" in vars(body)

    def once(*args: Any, **kwargs: Any) -> Any:
        if not outputs:
            outputs.append(forward(*args, **kwargs))
        return copy(outputs[0])  # A copy, because a hook drops the other chunks' positions from it.

    body.forward = once
    try:
        yield
    finally:
        if was_replaced:
            body.forward = forward
        else:
            del body.forward
