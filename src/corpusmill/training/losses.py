"""The forward and backward passes of one rank, in micro-batches that fit the device's memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from transformers.utils.import_utils import enable_tf32, is_torch_tf32_available

from corpusmill.models.memory import free_unused_memory, is_out_of_memory
from corpusmill.objectives.common.base import Example, Objective
from corpusmill.training.feeding import Feeder, LocalBatch, Tensors
from corpusmill.training.ranks import Ranks
from corpusmill.training.spec import Report
from corpusmill.training.weights import trainable
from corpusmill.utils.errors import InputError

Result = TypeVar("Result")
_MIN_LOSS_SCALE = 2**-8


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


class LossModule(torch.nn.Module):
    """A model and its objective as one module.

    An objective may call the model's layers directly, so autocast, `torch.compile` and FSDP have to
    wrap this module and not the model.
    """

    def __init__(
        self, model: torch.nn.Module, objective: Objective, device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.model = model
        self._objective = objective
        self._device = device
        self.dtype = dtype

    def forward(self, tensors: Tensors, smoothing: float) -> torch.Tensor:
        with autocast(self._device, self.dtype):
            return self._objective.loss(self.model, tensors, smoothing).float()


class LossRunner:
    """Computes losses and gradients. Every rank holds a full copy of the model."""

    def __init__(
        self,
        model: torch.nn.Module,
        feeder: Feeder,
        ranks: Ranks,
        report: Report,
        dtype: torch.dtype,
    ) -> None:
        self.model = model
        self.feeder = feeder
        self._ranks = ranks
        self._report = report
        self._loss = LossModule(model, feeder.encoder.objective, ranks.device, dtype).train()
        # Small gradients would be 0 in float16, unless the loss is scaled up.
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=dtype == torch.float16)

    def compile(self) -> None:
        if is_torch_tf32_available():
            enable_tf32(True)
        self._loss.compile()

    def compute_in(self, dtype: torch.dtype) -> None:
        self._loss.dtype = dtype

    def backward(self, batch: LocalBatch, smoothing: float, seed: int) -> torch.Tensor:
        """Compute a step's gradients, summed over all ranks, and return this rank's loss."""
        # After an overflow the step is repeated at a lower scale, so that no batch is skipped.
        while True:
            total = self._accumulate(batch, smoothing, seed)
            self._sum_gradients()
            if not self.scaler.is_enabled() or self._unscale_gradients():
                return total / batch.loss_terms
            self._loss.zero_grad()

    def validation_batches(self, examples: Sequence[Example]) -> list[list[Example]]:
        ordered = sorted(examples, key=self.feeder.encoder.objective.length)
        size = self.feeder.batches.batch_size
        return [ordered[start : start + size] for start in range(0, len(ordered), size)]

    def local_loss(self, batch: Sequence[Example]) -> float:
        """This rank's part of the `summed_loss` of a batch that all ranks are given."""
        return self.summed_loss(self._ranks.partition(batch))

    @torch.no_grad()
    def summed_loss(self, examples: Sequence[Example]) -> float:
        """The total loss of `examples` on this rank, without dropout or label smoothing."""

        def add_up(micro_batches: list[Tensors]) -> float:
            return sum(float(loss) for loss in self._losses(micro_batches, 0.0))

        self._loss.eval()
        set_seed(0, self._ranks.device)
        total = self._retry_out_of_memory(add_up, examples, self.feeder.micro_batches(examples))
        self._loss.train()
        return total

    def _accumulate(self, batch: LocalBatch, smoothing: float, seed: int) -> torch.Tensor:
        """Compute this rank's gradients, scaled, and return its part of the summed loss."""

        def accumulate(micro_batches: list[Tensors]) -> torch.Tensor:
            set_seed(seed, self._ranks.device)
            total = torch.zeros((), device=self._ranks.device)
            for loss in self._losses(micro_batches, smoothing):
                self.scaler.scale(loss / batch.loss_terms).backward()
                total += loss.detach()
            return total

        return self._retry_out_of_memory(accumulate, batch.examples, batch.micro_batches)

    def _losses(self, micro_batches: list[Tensors], smoothing: float) -> Iterator[torch.Tensor]:
        device = self._ranks.device
        for tensors in micro_batches:
            moved = {k: v.to(device, non_blocking=v.is_pinned()) for k, v in tensors.items()}
            yield self._loss(moved, smoothing)

    def _sum_gradients(self) -> None:
        if self._ranks.count > 1:
            self._ranks.sum_gradients(trainable(self.model).values())

    def _unscale_gradients(self) -> bool:
        """Return False, with the scale lowered, if they overflowed."""
        # Scaling a tensor also initialises the scaler on a rank that had no examples.
        scale = float(self.scaler.scale(torch.ones((), device=self._ranks.device)))
        # The scaler takes parameters only from an optimiser. This one never steps.
        self.scaler.unscale_(torch.optim.SGD(trainable(self.model).values()))
        self.scaler.update()
        if self.scaler.get_scale() < _MIN_LOSS_SCALE:
            raise InputError(
                "The gradients overflow float16, which is used because this GPU lacks bfloat16. "
                "Set `train.precision: fp32`, or lower `train.learning_rate`."
            )
        return self.scaler.get_scale() >= scale

    def _retry_out_of_memory(
        self,
        compute: Callable[[list[Tensors]], Result],
        examples: Sequence[Example],
        micro_batches: list[Tensors],
    ) -> Result:
        while True:
            try:
                return compute(micro_batches)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            # This runs outside the handler, whose traceback keeps the failed pass's tensors alive.
            self._halve_micro_batches(examples, len(micro_batches))
            micro_batches = self.feeder.micro_batches(examples)

    def _halve_micro_batches(self, examples: Sequence[Example], passes: int) -> None:
        self._recover_memory(has_shrunk=self.feeder.shrink(examples, passes))

    def _recover_memory(self, *, has_shrunk: bool) -> None:
        if not has_shrunk:
            raise InputError(
                "The device ran out of memory on a single row. Lower `model.max_length`, set "
                "`train.gradient_checkpointing` or `model.lora`, or choose a smaller model."
            )
        self._loss.zero_grad()
        free_unused_memory()
        self._report("note", text="Out of memory: halving the micro-batch, same batch size.")


def set_seed(seed: int, device: torch.device) -> None:
    # `torch.manual_seed` is slower: it records a stack trace for each kind of absent device.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
