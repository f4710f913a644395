"""FSDP: each rank holds a slice of the weights, gradients and optimiser state."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.utils._pytree import tree_map_only
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

from corpusmill.objectives.common.base import Example
from corpusmill.training.feeding import Tensors
from corpusmill.training.trainer import BatchTrainer, Loss
from corpusmill.training.weights import placed_like, whole
from corpusmill.utils.errors import InputError


class ShardedTrainer(BatchTrainer):
    """Its checkpoints hold whole tensors, so any number of ranks can resume them."""

    def _prepare_loss(self, loss: Loss) -> Any:
        mesh = init_device_mesh(self._ranks.device.type, (self._ranks.count,))
        blocks = {n for m in loss.modules() for n in getattr(m, "_no_split_modules", None) or ()}
        for layer in reversed(list(loss.modules())):
            # Embeddings may be tied to a head, so they stay with the rest at the top.
            if type(layer).__name__ in blocks and "Embedding" not in type(layer).__name__:
                fully_shard(layer, mesh=mesh)
        fully_shard(loss, mesh=mesh)
        self._sharded = [module for module in loss.modules() if isinstance(module, FSDPModule)]
        for module in self._sharded:
            # The sum of the ranks' gradients, not their mean: each loss is divided already.
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)
        return super()._prepare_loss(loss)

    def _add_gradients(self) -> None:
        """The backward pass has done it."""

    def _losses(self, micro_batches: list[Tensors], smoothing: float) -> Iterator[torch.Tensor]:
        # Every rank must take part in every pass, if only with an example that counts for nothing.
        filler = micro_batches or self._feeder.micro_batches(self._feeder.batches.sample[:1])
        for loss in super()._losses(filler, smoothing):
            yield loss * bool(micro_batches)
        for module in self._sharded:
            module.reshard()  # A pass without gradients leaves the top's weights gathered.

    def _make_room(self, examples: Sequence[Example], passes: int) -> None:
        raise InputError(
            "A device ran out of memory, and with `train.fsdp` no rank can repeat a step alone. "
            "Lower `train.batch_size`, or set `train.gradient_checkpointing`."
        )

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        optimizer: Any = self.optimizer
        scheduler: Any = self.lr_scheduler
        state = tree_map_only(torch.Tensor, whole, optimizer.state_dict())
        if self._ranks.is_main_process:
            torch.save(state, Path(output_dir, OPTIMIZER_NAME))
            torch.save(scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        optimizer: Any = self.optimizer
        scheduler: Any = self.lr_scheduler
        saved = torch.load(Path(str(checkpoint), OPTIMIZER_NAME), map_location="cpu", mmap=True)
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        for number, state in saved["state"].items():
            for name, value in state.items():
                if torch.is_tensor(value) and value.shape == parameters[number].shape:
                    state[name] = placed_like(value, parameters[number])
        optimizer.load_state_dict(saved)
        scheduler.load_state_dict(torch.load(Path(str(checkpoint), SCHEDULER_NAME)))
