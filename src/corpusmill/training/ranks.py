"""This process's place among those that train one model together. Alone, every call is free."""

import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

from corpusmill.models.devices import choose_device

Item = TypeVar("Item")


class Ranks:
    def __init__(self) -> None:
        self.count = int(os.environ.get("WORLD_SIZE", "1"))
        self.index = int(os.environ.get("RANK", "0"))
        self.is_main_process = self.index == 0
        self.device = torch.device(choose_device())
        if self.device.type == "cuda":
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(self.device)
        if self.count > 1:
            if not dist.is_initialized():
                dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
            # Small decisions travel between the CPUs, so that no GPU has to stop for them.
            self._control = dist.new_group(backend="gloo")

    def share(self, items: Sequence[Item]) -> list[Item]:
        """This rank's items, each of which no other rank gets. There may be none."""
        return list(items[self.index :: self.count])

    def total(self, *values: float) -> list[float]:
        """The sum of each value over all ranks."""
        if self.count == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums, group=self._control)
        return list(sums.tolist())

    def broadcast(self, parameters: Iterable[torch.Tensor]) -> None:
        for parameter in parameters if self.count > 1 else ():
            dist.broadcast(parameter.data, src=0, group=self._control)

    def add_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """Leaves the sum of all ranks' gradients on each.

        Once a step, after the backward passes and not during them as DistributedDataParallel
        would: a rank may then make any number of passes, or none, without the others hanging.
        """
        pending = []
        for parameter in parameters if self.count > 1 else ():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            pending.append(dist.all_reduce(parameter.grad, async_op=True))
        for work in pending:
            work.wait()
