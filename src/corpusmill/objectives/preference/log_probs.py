"""The log-probabilities that a model gives to the answers in a batch of pairs."""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from corpusmill.models.projection import logits_at, transformers_model
from corpusmill.models.types import Module, Tensor, Tensors
from corpusmill.objectives.causal_lm.chunked_logits import map_chunks
from corpusmill.objectives.common.per_token import model_inputs
from corpusmill.objectives.preference.packing import SHARED

PACKING_FAMILIES = (
    *("gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"),
    *("olmo2", "phi3", "qwen2", "qwen3", "smollm3"),
)
"""Those known to follow position ids and a given mask. A test holds each to the plain rows."""


def answer_log_probs(model: Module, batch: Tensors) -> Tensor:
    """A row for each pair: the sums over the labelled tokens of its chosen and rejected answer."""
    inner, shape = transformers_model(model), batch["input_ids"].shape
    inputs, positions = model_inputs(batch), batch["positions"]
    if "packed_ids" in batch and _reads_packed_rows(inner, shape[1]):
        inputs, positions = _packed_inputs(inner, batch), batch["packed_positions"]
    labelled = {"positions": positions, "targets": batch["targets"]}
    chunks = map_chunks(model, labelled, partial(_logits, model, inputs), _token_log_probs)
    # Unlike `index_add`, this adds up in the same order every time on a GPU.
    tokens = torch.zeros(shape.numel(), device=positions.device)
    tokens = tokens.index_put((batch["positions"],), torch.cat(chunks))
    return tokens.view(-1, 2, shape[1]).sum(-1)


def margins(model: Module, batch: Tensors) -> Tensor:
    """By how much each chosen answer's log-probability exceeds the rejected one's."""
    chosen, rejected = answer_log_probs(model, batch).unbind(-1)
    return chosen - rejected


def dpo_loss(gains: Tensor, beta: float, smoothing: float) -> Tensor:
    """The sum of the sigmoid losses. `gains` are the margins less those of the reference."""
    targets = torch.full_like(gains, 1 - smoothing / 2)
    return functional.binary_cross_entropy_with_logits(beta * gains, targets, reduction="sum")


def _reads_packed_rows(model: Any, longest: int) -> bool:
    config = model.config
    # A mask that is given replaces the model's own, and with it any sliding window.
    sees_all = longest <= (getattr(config, "sliding_window", None) or longest)
    is_known = config.model_type in PACKING_FAMILIES and not getattr(config, "auto_map", None)
    return is_known and sees_all and config._attn_implementation in ("sdpa", "eager")


def _packed_inputs(model: Any, batch: Tensors) -> Tensors:
    def visible(groups: Tensor) -> Tensor:
        keys = groups[:, None, :]
        return (keys == SHARED) | (keys == groups[:, :, None])

    mask = (visible(batch["pair_numbers"]) & visible(batch["branches"])).tril()[:, None]
    if model.config._attn_implementation == "eager":  # It adds its mask to the scores.
        mask = torch.where(mask, 0.0, -torch.inf).to(model.dtype)
    ids = {"input_ids": batch["packed_ids"], "position_ids": batch["position_ids"]}
    return {**ids, "attention_mask": mask}


def _logits(model: Module, inputs: Tensors, labelled: Tensors) -> Tensor:
    positions = labelled["positions"]
    count = len(positions)
    # Positions that have the shape of the whole batch would be chosen a second time.
    if inputs["input_ids"].shape == (1, count):
        positions = torch.cat([positions, positions[:1]])
        return logits_at(model, positions, **inputs, use_cache=False)[:count]
    return logits_at(model, positions, **inputs, use_cache=False)


def _token_log_probs(logits: Tensor, targets: Tensor) -> Tensor:
    return -functional.cross_entropy(logits.float(), targets, reduction="none")
