"""A model's trainable tensors by name, whole even where FSDP has spread them over the ranks.

Checkpoints hold these and no others: frozen ones are rebuilt from the base, and no renaming or
untying on the way can change what is resumed.
"""

from collections.abc import Mapping
from typing import Any

import torch

Weights = dict[str, torch.Tensor]


def trainable(model: Any) -> dict[str, torch.nn.Parameter]:
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


def whole(tensor: Any) -> torch.Tensor:
    """A copy on the CPU. For a spread tensor, every rank must call this."""
    gathered = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return torch.Tensor.contiguous(gathered.detach().to("cpu", copy=True))


def placed_like(tensor: torch.Tensor, parameter: Any) -> torch.Tensor:
    if not hasattr(parameter, "full_tensor"):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    mesh, placements = parameter.device_mesh, parameter.placements
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def copy_weights(model: Any) -> Weights:
    return {name: whole(parameter) for name, parameter in trainable(model).items()}


@torch.no_grad()
def restore_weights(model: Any, saved: Mapping[str, torch.Tensor]) -> None:
    for name, parameter in trainable(model).items():
        parameter.copy_(placed_like(saved[name], parameter))
