"""Turning a step's batch into this rank's tensors, ahead of time where a GPU would wait."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from corpusmill.objectives.common.base import Example
from corpusmill.training.batches import Batches, Encoder
from corpusmill.training.ranks import Ranks

Tensors = dict[str, torch.Tensor]
# Enough to cover a good part of the encoding of the next window. A CPU has no idle time.
_STEPS_AHEAD = {"cuda": 64}
# A GPU reports a lack of memory, and the batch is split then. A CPU's process is killed instead, so
# long rows go through in parts whose attention needs no more than 32 rows of 512 tokens do.
_LONG_ROW = 512
_MOST_ATTENTION = 32 * _LONG_ROW**2


@dataclass(frozen=True)
class LocalBatch:
    """What one rank computes of a step. It is empty if the batch has fewer examples than ranks."""

    examples: list[Example]
    micro_batches: list[Tensors]
    terms: float
    """What the sum of all ranks' losses is divided by."""


class Feeder:
    def __init__(self, batches: Batches, encoder: Encoder, ranks: Ranks) -> None:
        self.batches = batches
        self.encoder = encoder
        self.micro_batch_tokens = math.inf
        self.steps_ahead = _STEPS_AHEAD.get(ranks.device.type, 0)
        self._ranks = ranks
        # Under FSDP all ranks must make the same number of passes.
        self._splits_long_rows = ranks.device.type != "cuda" and ranks.count == 1

    def shares(self, steps: range) -> Iterator[LocalBatch]:
        if not self.steps_ahead:
            yield from map(self._share, steps)
            return
        pool = ThreadPoolExecutor(1)
        ready: deque[Future[LocalBatch]] = deque()
        try:
            for step in steps:
                ready.append(pool.submit(self._share, step))
                if len(ready) > self.steps_ahead:
                    yield ready.popleft().result()
            while ready:
                yield ready.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def micro_batches(self, examples: Sequence[Example]) -> list[Tensors]:
        return [self._collate(part) for part in self._split(examples)]

    def shrink(self, examples: Sequence[Example], passes: int) -> bool:
        """Make `examples` take more than `passes` micro-batches. False if each is alone already."""
        while len(parts := self._split(examples)) <= passes < len(examples):
            self.micro_batch_tokens = (
                max(self._padded(part) for part in parts if len(part) > 1) // 2
            )
        return passes < len(examples)

    def _share(self, step: int) -> LocalBatch:
        batch = self.batches[step]
        # A batch is sorted by length, so taking turns gives each rank the same work.
        own = self._ranks.share(batch.examples)
        return LocalBatch(own, self.micro_batches(own), batch.mean_loss_terms)

    def _collate(self, examples: Sequence[Example]) -> Tensors:
        tensors = self.encoder.objective.collate(examples, self.encoder.tokenizer)
        if self._ranks.device.type != "cuda":
            return tensors
        with torch.cuda.device(self._ranks.device):
            return {name: tensor.pin_memory() for name, tensor in tensors.items()}

    def _padded(self, examples: Sequence[Example]) -> int:
        return len(examples) * max(map(self.encoder.objective.length, examples))

    def _fits(self, examples: Sequence[Example]) -> bool:
        longest = max(map(self.encoder.objective.length, examples))
        too_long = longest > _LONG_ROW and len(examples) * longest**2 > _MOST_ATTENTION
        if too_long and self._splits_long_rows:
            return False
        return self._padded(examples) <= self.micro_batch_tokens

    def _split(self, examples: Sequence[Example]) -> list[Sequence[Example]]:
        if not examples:
            return []
        if len(examples) == 1 or self._fits(examples):
            return [examples]
        half = len(examples) // 2
        return self._split(examples[:half]) + self._split(examples[half:])
