"""Larger optimiser steps for the embeddings of new tokens, where the base's are large."""

from typing import Any

import torch

# The standard deviation of embeddings that ordinary learning rates are chosen for.
_USUAL_STD = 0.1


class NewRowBoost:
    """Scales up each optimiser step on the embedding rows of new tokens.

    Adam moves a weight by about the learning rate, whatever its size. T5's embeddings have a
    standard deviation of 23, so its new rows would barely move. An optimiser has one rate for a
    whole tensor, which is why the update is scaled after it is applied.
    """

    def __init__(self, model: Any, new_ids: list[int]) -> None:
        self._boosted: dict[torch.Tensor, tuple[slice, float]] = {}
        if not new_ids:
            return
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            if layer is None:
                continue
            for name, parameter in layer.named_parameters():
                if parameter.requires_grad and parameter.dim() == 2:
                    # Under LoRA the new rows are a tensor of their own.
                    rows = slice(None) if "trainable_tokens" in name else slice(new_ids[0], None)
                    factor = float(parameter.detach()[rows].std()) / _USUAL_STD
                    if factor > 1:
                        self._boosted[parameter] = rows, factor

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        """Take one optimiser step, and scale its update of the new rows."""
        starts = []
        for group in optimizer.param_groups:
            # Weight decay is already proportional to the weights, so it must not be scaled.
            decay = 1 - group["lr"] * group["weight_decay"]
            for parameter in group["params"]:
                if parameter in self._boosted:
                    rows, factor = self._boosted[parameter]
                    starts.append((parameter, rows, factor, parameter.data[rows] * decay))
        optimizer.step()
        for parameter, rows, factor, start in starts:
            parameter.data[rows] = torch.lerp(start, parameter.data[rows], factor)
