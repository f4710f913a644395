"""A learning rate for new tokens that suits the size of the base's embeddings."""

from typing import Any

import torch
from transformers import TrainerCallback

# The spread of embeddings that ordinary rates are chosen for.
_USUAL_SPREAD = 0.1


class NewRowBoost(TrainerCallback):
    """Stretches each optimiser step on the embedding rows of new tokens.

    Adam moves a weight by about the learning rate, whatever its size. T5's embeddings have a
    standard deviation of 23, so its new rows would stay where they started. An optimiser has
    one rate for a whole tensor, which is why the step is stretched after it is taken.
    """

    def __init__(self, model: Any, new_ids: list[int]) -> None:
        self._rows: list[tuple[torch.Tensor, Any, float]] = []
        self._before: list[torch.Tensor] = []
        layers = (model.get_input_embeddings(), model.get_output_embeddings()) if new_ids else ()
        trainable = {
            parameter: name
            for layer in layers
            if layer is not None
            for name, parameter in layer.named_parameters()
            if parameter.requires_grad and parameter.dim() == 2
        }
        for parameter, name in trainable.items():
            # Under LoRA the new rows are a tensor of their own.
            rows = slice(None) if "trainable_tokens" in name else slice(new_ids[0], None)
            factor = float(parameter.detach()[rows].std()) / _USUAL_SPREAD
            if factor > 1:
                self._rows.append((parameter, rows, factor))

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # Decay is in proportion to the weights already, so it must not be stretched too.
        kept = {
            parameter: 1 - group["lr"] * group["weight_decay"]
            for group in (given["optimizer"].param_groups if self._rows else ())
            for parameter in group["params"]
        }
        self._before = [weights.data[rows] * kept[weights] for weights, rows, _ in self._rows]

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        for (parameter, rows, factor), before in zip(self._rows, self._before, strict=True):
            parameter.data[rows] = torch.lerp(before, parameter.data[rows], factor)
