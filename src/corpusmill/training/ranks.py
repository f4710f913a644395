"""Communication between the processes (ranks) that train one model together."""

import os
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from corpusmill.models.devices import check_gpu, choose_device
from corpusmill.training.launching import RENDEZVOUS_FILE

Item = TypeVar("Item")

# The others wait in the CPU group while rank 0 downloads, fits a head or uploads a checkpoint.
# A rank that dies is noticed at once all the same, because its connections close.
_CPU_GROUP_TIMEOUT = timedelta(hours=12)


class Ranks:
    """This process's rank and device. With one process, collective operations are no-ops."""

    def __init__(self) -> None:
        self.count = int(os.environ.get("WORLD_SIZE", "1"))
        self.index = int(os.environ.get("RANK", "0"))
        self.is_main_process = self.index == 0
        check_gpu()
        self.device = torch.device(choose_device())
        if self.device.type == "cuda":
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(self.device)
        if self.count > 1:
            if not dist.is_initialized():
                file = os.environ.get(RENDEZVOUS_FILE)
                store = dist.FileStore(file, self.count) if file else None  # type: ignore[attr-defined]
                dist.init_process_group(
                    "nccl" if self.device.type == "cuda" else "gloo",
                    store=store,
                    rank=self.index,
                    world_size=self.count,
                )
            # Small values are exchanged between the CPUs, so that no GPU has to wait for them.
            self._cpu_group = dist.new_group(backend="gloo", timeout=_CPU_GROUP_TIMEOUT)

    def partition(self, items: Sequence[Item]) -> list[Item]:
        """This rank's items, taken round-robin. There may be none."""
        return list(items[self.index :: self.count])

    def sum(self, *values: float) -> list[float]:
        """The sum of each value over all ranks."""
        if self.count == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums, group=self._cpu_group)
        return list(sums.tolist())

    def wait_for_all(self) -> None:
        """Call this after slow work. A wait in NCCL's next operation would end after 10 minutes."""
        self.sum(0)

    def broadcast(self, parameters: Iterable[torch.Tensor]) -> None:
        """Copy rank 0's values to all ranks."""
        if self.count > 1:
            for parameter in parameters:
                dist.broadcast(parameter.data, src=0, group=self._cpu_group)

    def gather_rows(self, local: torch.Tensor, rows: int) -> torch.Tensor:
        """The `rows` rows of a matrix, of which each rank has computed its `partition`."""
        if self.count == 1:
            return local
        # A rank without rows does not know their width.
        [width] = self.sum(local.shape[1] if self.is_main_process else 0)
        whole = torch.zeros((rows, int(width)), device=self.device)
        if len(local):
            whole[self.index :: self.count] = local
        dist.all_reduce(whole)
        return whole

    def sum_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """Replace each gradient by its sum over several ranks.

        DistributedDataParallel does this during the backward pass. Doing it afterwards lets a rank
        make any number of passes in a step, or none, without blocking the others.
        """
        pending = []
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            pending.append(dist.all_reduce(parameter.grad, async_op=True))
        for work in pending:
            work.wait()
