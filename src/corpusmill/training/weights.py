"""Copying and restoring a model's trainable tensors by name, also when FSDP has sharded them.

Checkpoints hold only these tensors. Frozen ones are loaded from the base again.
"""

from collections.abc import Mapping
from typing import Any

import torch

Weights = dict[str, torch.Tensor]


def trainable(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    return {name: value for name, value in model.named_parameters() if value.requires_grad}


def is_sharded(value: object) -> bool:
    return hasattr(value, "full_tensor")


def gather(tensor: Any) -> torch.Tensor:
    """A full copy on the CPU. For a sharded tensor, every rank must call this."""
    full: torch.Tensor = tensor.full_tensor() if is_sharded(tensor) else tensor
    return full.detach().to("cpu", copy=True).contiguous()


def shard_like(tensor: torch.Tensor, parameter: Any) -> torch.Tensor:
    if not is_sharded(parameter):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    mesh, placements = parameter.device_mesh, parameter.placements
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def copy_weights(model: torch.nn.Module) -> Weights:
    return {name: gather(parameter) for name, parameter in trainable(model).items()}


@torch.no_grad()
def restore_weights(model: torch.nn.Module, saved: Mapping[str, torch.Tensor]) -> None:
    for name, parameter in trainable(model).items():
        parameter.copy_(shard_like(saved[name], parameter))
