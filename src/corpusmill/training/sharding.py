"""FSDP: each rank holds a slice of the weights, gradients and optimiser state."""

from collections.abc import Iterator, Sequence

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from transformers import GradientCheckpointingLayer

from corpusmill.objectives.common.base import Example
from corpusmill.training.feeding import Feeder, Tensors
from corpusmill.training.losses import LossRunner
from corpusmill.training.ranks import Ranks
from corpusmill.training.spec import Report
from corpusmill.utils.errors import InputError


class ShardedLossRunner(LossRunner):
    """Shards the model in place. That replaces its parameters, so create the optimiser later."""

    def __init__(
        self,
        model: torch.nn.Module,
        feeder: Feeder,
        ranks: Ranks,
        report: Report,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(model, feeder, ranks, report, dtype)
        mesh = init_device_mesh(ranks.device.type, (ranks.count,))
        for layer in reversed(list(model.modules())):
            # This is the base class of transformer blocks. Embeddings and heads, which may be
            # tied, are sharded together with the root module.
            if isinstance(layer, GradientCheckpointingLayer):
                fully_shard(layer, mesh=mesh)
        fully_shard(self._loss, mesh=mesh)
        self._sharded = [each for each in self._loss.modules() if isinstance(each, FSDPModule)]
        for module in self._sharded:
            # Each rank's loss is already divided by the whole batch's size, so sum, not average.
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)

    def _sum_gradients(self) -> None:
        """FSDP has summed them during the backward pass."""

    def _losses(self, micro_batches: list[Tensors], smoothing: float) -> Iterator[torch.Tensor]:
        if micro_batches:
            yield from super()._losses(micro_batches, smoothing)
        else:
            # Every rank must join every pass, so one without examples runs a dummy with weight 0.
            dummy = self.feeder.micro_batches(self.feeder.batches.sample[:1])
            yield from (loss * 0 for loss in super()._losses(dummy, smoothing))
        # A forward pass without a backward pass leaves the root module's weights gathered.
        for module in self._sharded:
            module.reshard()

    def _halve_micro_batches(self, examples: Sequence[Example], passes: int) -> None:
        raise InputError(
            "A device ran out of memory, and with `train.fsdp` no rank can repeat a step alone. "
            "Lower `train.batch_size`, or set `train.gradient_checkpointing`."
        )
