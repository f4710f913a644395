"""Logits at chosen positions only, from any masked or causal language model.

The projection onto the vocabulary is a third of DistilBERT's arithmetic and most of a small
model's. Hooks drop the other positions on the way, so the model's own `forward` still runs, with
whatever wraps it (peft, autocast, DDP) and whatever its family does to the logits.
"""

from typing import Any

import torch
from transformers import PreTrainedModel

from corpusmill.models import hf
from corpusmill.models.types import Module

_BERT_LIKE = ("bert", "camembert", "electra", "roberta", "xlm-roberta")
_AFTER_LAST_ATTENTION = dict.fromkeys(_BERT_LIKE, "encoder.layer.{}.attention.output")
_AFTER_LAST_ATTENTION["distilbert"] = "transformer.layer.{}.sa_layer_norm"


def after_last_attention(model: hf.Model) -> torch.nn.Module | None:
    """In a BERT-like encoder, the first module after which no position depends on another."""
    config = model.config
    path = _AFTER_LAST_ATTENTION.get(config.model_type)
    if path is None or config.chunk_size_feed_forward:
        return None
    body: torch.nn.Module = model.base_model
    return body.get_submodule(path.format(config.num_hidden_layers - 1))


class _PositionFilter:
    """Keeps only `positions`, at the first of its hooks that a forward pass reaches.

    The hooks stay in place, because torch.compile would recompile each time they changed.
    """

    def __init__(self, model: hf.Model) -> None:
        self.positions: torch.Tensor | None = None
        self.shape = torch.Size()
        self.uses_checkpointing = False
        if last := after_last_attention(model):
            last.register_forward_pre_hook(self._inside_last_layer)
        if (body := model.base_model) is not model:
            body.register_forward_hook(self._after_body)
        if (head := model.get_output_embeddings()) is not None:
            head.register_forward_pre_hook(self._before)

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        if self.positions is None or states.shape[:2] != self.shape:
            return states
        return states.flatten(0, 1).index_select(0, self.positions)[None]

    def _before(self, module: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        return tuple(map(self, args))

    def _inside_last_layer(self, module: Any, args: tuple[torch.Tensor, ...]) -> Any:
        # A checkpointed layer runs again in the backward pass, when the positions are gone.
        return args if self.uses_checkpointing else self._before(module, args)

    def _after_body(self, module: Any, args: Any, output: Any) -> None:
        if getattr(output, "last_hidden_state", None) is not None:
            output["last_hidden_state"] = self(output.last_hidden_state)


def transformers_model(model: Module) -> Any:
    """The model itself, or the one that peft wraps."""
    return next(module for module in model.modules() if isinstance(module, PreTrainedModel))


def logits_at(model: Module, positions: torch.Tensor, **inputs: Any) -> torch.Tensor:
    """One row of logits for each of `positions`, which index the flattened `input_ids`."""
    inner = transformers_model(model)
    if not hasattr(inner, "_position_filter"):
        inner._position_filter = _PositionFilter(inner)
    select = inner._position_filter
    select.positions, select.shape = positions, inputs["input_ids"].shape
    select.uses_checkpointing = inner.training and inner.is_activation_checkpointing
    try:
        logits: torch.Tensor = select(model(**inputs).logits)
    finally:
        select.positions = None
    return logits.squeeze(0)
