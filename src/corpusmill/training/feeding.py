"""Collating this rank's examples of each batch into micro-batches, with prefetching on a GPU."""

import math
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import effective_length
from corpusmill.objectives.common.in_batch import InBatchObjective
from corpusmill.objectives.text_classification.long_rows import mixes_rows
from corpusmill.training.batches import Batches, Encoder
from corpusmill.training.ranks import Ranks

Tensors = dict[str, torch.Tensor]
# Prefetching hides much of the time to encode the next rows. A CPU has no idle time to use for it.
_STEPS_AHEAD = {"cuda": 64}
# A GPU raises an error when it runs out of memory, but on a CPU the process is killed. So there,
# long rows are split beforehand, until attention needs no more than for 32 rows of 512 tokens.
_LONG_ROW = 512
_MAX_ATTENTION_CELLS = 32 * _LONG_ROW**2


@dataclass(frozen=True)
class LocalBatch:
    """One rank's examples of a batch. It can be empty if there are fewer examples than ranks.

    With in-batch negatives it has all examples and no micro-batches: the ranks divide its texts.
    """

    examples: list[Example]
    micro_batches: list[Tensors]
    loss_terms: float
    """The divisor of the summed loss: the mean number of rows or target tokens in a batch."""


class Feeder:
    def __init__(self, batches: Batches, encoder: Encoder, ranks: Ranks) -> None:
        self.batches = batches
        self.encoder = encoder
        self.micro_batch_tokens = math.inf
        self.shares_prefixes = False
        """Whether the model computes once the tokens that a micro-batch's rows start with."""
        self.steps_ahead = _STEPS_AHEAD.get(ranks.device.type, 0)
        self._ranks = ranks
        # Under FSDP all ranks must make the same number of passes.
        self._splits_long_rows = ranks.device.type != "cuda" and ranks.count == 1

    def local_batches(self, steps: range) -> Generator[LocalBatch]:
        if not self.steps_ahead:
            yield from map(self._local_batch, steps)
            return
        pool = ThreadPoolExecutor(1)
        ready: deque[Future[LocalBatch]] = deque()
        try:
            for step in steps:
                ready.append(pool.submit(self._local_batch, step))
                if len(ready) > self.steps_ahead:
                    yield ready.popleft().result()
            while ready:
                yield ready.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def micro_batches(self, examples: Sequence[Example]) -> list[Tensors]:
        return [self._collate(group) for group in self._split(examples)]

    def shrink(self, examples: Sequence[Example], passes: int) -> bool:
        """Lower the token limit until `examples` need more than `passes` micro-batches.

        Return False if each example has a micro-batch of its own already.
        """
        if passes >= len(examples):
            return False
        while len(groups := self._split(examples)) <= passes:
            largest = max(self._padded_tokens(group) for group in groups if len(group) > 1)
            self.micro_batch_tokens = largest // 2
        return True

    def _local_batch(self, step: int) -> LocalBatch:
        batch = self.batches[step]
        if isinstance(self.encoder.objective, InBatchObjective):
            return LocalBatch(batch.examples, [], batch.mean_loss_terms)
        # A batch is sorted by length, so round-robin gives each rank about the same work.
        examples = self._ranks.partition(batch.examples)
        return LocalBatch(examples, self.micro_batches(examples), batch.mean_loss_terms)

    def _collate(self, examples: Sequence[Example]) -> Tensors:
        tensors = self.encoder.objective.collate(examples, self.encoder.tokenizer)
        if self._ranks.device.type != "cuda":
            return tensors
        with torch.cuda.device(self._ranks.device):
            return {name: tensor.pin_memory() for name, tensor in tensors.items()}

    def _padded_tokens(self, examples: Sequence[Example]) -> int:
        objective = self.encoder.objective
        shared = objective.shared_length(examples) if self.shares_prefixes else 0
        longest = max(map(objective.length, examples))
        return longest + (len(examples) - 1) * effective_length(longest, shared)

    def _fits(self, examples: Sequence[Example]) -> bool:
        longest = max(map(self.encoder.objective.length, examples))
        tokens = self._padded_tokens(examples)
        too_long = longest > _LONG_ROW and tokens * longest > _MAX_ATTENTION_CELLS
        if self._splits_long_rows and (too_long or mixes_rows(examples)):
            return False
        return tokens <= self.micro_batch_tokens

    def _split(self, examples: Sequence[Example]) -> list[Sequence[Example]]:
        if not examples:
            return []
        if len(examples) == 1 or self._fits(examples):
            return [examples]
        half = len(examples) // 2
        return self._split(examples[:half]) + self._split(examples[half:])
