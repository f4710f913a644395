"""Losses and gradients with in-batch negatives, for a batch of any size on any number of ranks.

Every rank has the whole batch, and embeds a part of its texts. The vectors are gathered, and each
rank computes the whole loss and sends its gradient back through its own texts. If their activations
do not fit in memory together, they are computed again, one micro-batch at a time. This is GradCache
(Gao et al., 2021).
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import torch

from corpusmill.models.memory import is_out_of_memory
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import pad_inputs
from corpusmill.objectives.common.in_batch import InBatchObjective
from corpusmill.training.feeding import LocalBatch, Tensors
from corpusmill.training.losses import LossRunner, autocast, set_seed

# One more pass through the model takes about as long as this many more tokens in a pass.
_PASS_IN_TOKENS = {"cpu": 128}
_PASS_IN_TOKENS_ON_A_GPU = 4096


class _Plan(NamedTuple):
    """How one rank embeds its texts."""

    micro_batches: list[Tensors]
    keeps_activations: bool
    tokens_to_halve: int
    """The most tokens that are in memory at once; 0 if those are a single text's."""


class CachedLossRunner(LossRunner):
    """All ranks must make the same calls, with the same examples."""

    def compile(self) -> None:
        super().compile()  # This runner calls the model, and not the module that this compiles.
        self.model.compile()

    def validation_batches(self, examples: Sequence[Example]) -> list[list[Example]]:
        """One fixed random draw. A short last batch would have too few negatives."""
        if not examples:
            return []
        order = np.random.default_rng(0).permutation(len(examples))
        count = math.ceil(len(examples) / self.feeder.batches.batch_size)
        return [[examples[n] for n in batch] for batch in np.array_split(order, count)]

    def local_loss(self, batch: Sequence[Example]) -> float:
        return self.summed_loss(batch) / self._ranks.count

    @torch.no_grad()
    def summed_loss(self, examples: Sequence[Example]) -> float:
        self._loss.eval()
        total = self._run(examples, 0.0, 0, divisor=None)
        self._loss.train()
        return float(total)

    def _accumulate(self, batch: LocalBatch, smoothing: float, seed: int) -> torch.Tensor:
        total = self._run(batch.examples, smoothing, seed, divisor=batch.loss_terms)
        return total / self._ranks.count

    def _run(
        self, examples: Sequence[Example], smoothing: float, seed: int, divisor: float | None
    ) -> torch.Tensor:
        """The batch's summed loss. With a `divisor`, also the gradients of the loss over it."""
        ranks = self._ranks
        texts, targets = self._objective.compare(examples)
        # In order of length, round-robin gives each rank about the same work.
        order = np.argsort([-len(text["input_ids"]) for text in texts], kind="stable")
        own = ranks.partition([texts[n] for n in order])
        while True:
            plan = self._plan(own, needs_gradients=divisor is not None)
            outputs = None
            with _ignoring_out_of_memory():
                outputs = self._forward(plan, seed)
            if outputs is None:
                self._halve(plan)  # The other ranks wait for this one's vectors.
                continue
            local = torch.cat(outputs).detach() if outputs else torch.zeros(0, 0)
            vectors = ranks.gather_rows(local, len(texts))[np.argsort(order)]
            if divisor is None:
                return self._loss_of(vectors, targets, smoothing)
            loss = None
            with _ignoring_out_of_memory():
                total = self._loss_of(vectors.requires_grad_(), targets, smoothing)
                [gradients] = torch.autograd.grad(self.scaler.scale(total / divisor), vectors)
                self._backward(plan, seed, outputs, gradients[ranks.partition(order.tolist())])
                loss = total.detach()
            outputs.clear()
            [failures] = ranks.sum(loss is None)
            if loss is None:
                self._halve(plan)
            elif not failures:
                return loss
            # Other micro-batches draw other dropout, so every rank needs the new vectors.
            self._loss.zero_grad()

    @property
    def _objective(self) -> InBatchObjective:
        return cast(InBatchObjective, self.feeder.encoder.objective)

    def _plan(self, texts: Sequence[Example], *, needs_gradients: bool) -> _Plan:
        limit = self.feeder.micro_batch_tokens
        pass_cost = _PASS_IN_TOKENS.get(self._ranks.device.type, _PASS_IN_TOKENS_ON_A_GPU)
        groups = group_by_length(texts, pass_cost, limit)
        micro_batches = [pad_inputs(group, self.feeder.encoder.tokenizer) for group in groups]
        ids = [tensors["input_ids"] for tensors in micro_batches]
        total = sum(each.numel() for each in ids)
        if needs_gradients and total <= limit:
            return _Plan(micro_batches, True, total)
        divisible = (each.numel() for each in ids if len(each) > 1)
        return _Plan(micro_batches, False, max(divisible, default=0))

    def _halve(self, plan: _Plan) -> None:
        self.feeder.micro_batch_tokens = plan.tokens_to_halve // 2
        self._recover_memory(has_shrunk=plan.tokens_to_halve > 0)

    def _forward(self, plan: _Plan, seed: int) -> list[torch.Tensor]:
        with torch.set_grad_enabled(plan.keeps_activations):
            return [self._embed(plan, number, seed) for number in range(len(plan.micro_batches))]

    def _backward(
        self, plan: _Plan, seed: int, outputs: list[torch.Tensor], gradients: torch.Tensor
    ) -> None:
        """`gradients` are those of the loss, for each vector in `outputs`."""
        start = 0
        for number, output in enumerate(outputs):
            traced = output if plan.keeps_activations else self._embed(plan, number, seed)
            torch.autograd.backward(traced, gradients[start : start + len(output)])
            start += len(output)

    def _embed(self, plan: _Plan, number: int, seed: int) -> torch.Tensor:
        device = self._ranks.device
        # With a seed of its own, a micro-batch draws the same dropout when it is computed again.
        set_seed(int(np.random.SeedSequence([seed, number]).generate_state(1)[0]), device)
        inputs = {name: ids.to(device) for name, ids in plan.micro_batches[number].items()}
        with autocast(device, self._loss.dtype):
            return cast(torch.Tensor, self.model(**inputs))

    def _loss_of(self, vectors: torch.Tensor, targets: Tensors, smoothing: float) -> torch.Tensor:
        moved = {name: tensor.to(vectors.device) for name, tensor in targets.items()}
        return self._objective.loss_of_vectors(vectors, moved, smoothing)


def turn_off_dropout(model: torch.nn.Module) -> None:
    """Without it, a vector does not depend on its micro-batch or rank. The config is unchanged."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
        # Some attention layers keep their rate as a number.
        for name, value in list(vars(layer).items()):
            if "dropout" in name and isinstance(value, float):
                setattr(layer, name, 0.0)


def group_by_length(texts: Sequence[Example], pass_cost: int, limit: float) -> list[list[Example]]:
    """Cut texts, longest first, into groups of at most `limit` padded tokens.

    A new group also starts once a group's padding costs more than another pass would.
    """
    groups: list[list[Example]] = []
    width = padding = 0
    for text in texts:
        length = len(text["input_ids"])
        padding += width - length
        if not groups or padding > pass_cost or (len(groups[-1]) + 1) * width > limit:
            groups.append([])
            width, padding = length, 0
        groups[-1].append(text)
    return groups


@contextmanager
def _ignoring_out_of_memory() -> Iterator[None]:
    """A retry must come after the block: the error's traceback keeps the pass's tensors alive."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
