"""transformers' Trainer, fed with our batches and made exactly resumable."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from safetensors.torch import load_file, save_file
from transformers import PrinterCallback, Trainer

from corpusmill.objectives.common.base import Example, Objective
from corpusmill.training.feeding import Feeder, LocalBatch, Tensors
from corpusmill.training.ranks import Ranks
from corpusmill.training.supervision import Report
from corpusmill.training.weights import copy_weights, restore_weights, trainable
from corpusmill.utils.errors import InputError

Computed = TypeVar("Computed")
_WEIGHTS = "trainable.safetensors"


class Loss(torch.nn.Module):
    """A model and its objective as one module, so that autocast, compiling and FSDP cover all of
    a loss, whichever of the model's layers it calls."""

    def __init__(self, model: Any, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self._objective = objective

    def forward(self, tensors: Tensors, smoothing: float) -> torch.Tensor:
        return self._objective.loss(self.model, tensors, smoothing)


class BatchTrainer(Trainer):
    def __init__(
        self,
        *,
        feeder: Feeder,
        valid: Sequence[Example],
        ranks: Ranks,
        smoothing: float,
        report: Report,
        **trainer_options: Any,
    ) -> None:
        super().__init__(eval_dataset=valid or None, **trainer_options)
        self.remove_callback(PrinterCallback)
        self._feeder = feeder
        self._objective = feeder.encoder.objective
        self._valid = sorted(valid, key=self._objective.length)
        self._ranks = ranks
        self._smoothing = smoothing
        self._report = report
        self._loss: Any = self._prepare_loss(Loss(self.model, self._objective))

    def _prepare_loss(self, loss: Loss) -> Any:
        # `evaluation_mode` adds autocast and compiling, and leaves the gradients to `Ranks`.
        return self.accelerator.prepare_model(loss, device_placement=False, evaluation_mode=True)

    def _move_model_to_device(self, model: Any, device: torch.device) -> None:
        """It is there already, or too large for one device and FSDP's to place."""

    def _wrap_model(self, model: Any, training: bool = True, dataloader: Any = None) -> Any:
        return self._loss.train()

    def get_train_dataloader(self) -> Any:
        # A generator has no length, so Trainer runs it as one epoch of `max_steps`. It starts
        # only after a checkpoint is loaded, so the step counter is the position in the data.
        def from_current_step() -> Iterator[dict[str, LocalBatch]]:
            for share in self._feeder.shares(range(self.state.global_step, self.args.max_steps)):
                yield {"share": share}

        return from_current_step()

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        share: LocalBatch = inputs["share"]

        def backward(micro_batches: list[Tensors]) -> torch.Tensor:
            # Dropout then depends on the step alone, whatever ran before it in this process.
            seeds = np.random.SeedSequence([self.args.seed, self.state.global_step])
            _seed(int(seeds.generate_state(1)[0]) + self._ranks.index, self.args.device)
            total = torch.zeros((), device=self.args.device)
            for loss in self._losses(micro_batches, self._smoothing):
                self.accelerator.backward(loss / share.terms)
                total += loss.detach()
            return total

        total = self._within_memory(backward, share.examples, share.micro_batches)
        self._add_gradients()
        # Trainer logs the mean over the ranks.
        return total * (self._ranks.count / share.terms)

    def _add_gradients(self) -> None:
        if self._ranks.count > 1:
            self._ranks.add_gradients(trainable(self.model).values())

    def _losses(self, micro_batches: list[Tensors], smoothing: float) -> Iterator[torch.Tensor]:
        for tensors in micro_batches:
            moved = {
                k: v.to(self.args.device, non_blocking=v.is_pinned()) for k, v in tensors.items()
            }
            yield self._loss(moved, smoothing)

    def _within_memory(
        self,
        compute: Callable[[list[Tensors]], Computed],
        examples: Sequence[Example],
        micro_batches: list[Tensors],
    ) -> Computed:
        while True:
            try:
                return compute(micro_batches)
            except RuntimeError as error:
                if not (should_reduce_batch_size(error) or "out of memory" in str(error)):
                    raise
            # Outside the handler, whose traceback would keep the failed pass's tensors alive.
            self._make_room(examples, len(micro_batches))
            micro_batches = self._feeder.micro_batches(examples)

    def _make_room(self, examples: Sequence[Example], passes: int) -> None:
        if not self._feeder.shrink(examples, passes):
            raise InputError(
                "The device ran out of memory on a single row. Lower `model.max_length`, set "
                "`train.gradient_checkpointing` or `model.lora`, or choose a smaller model."
            )
        self._loss.zero_grad()
        clear_device_cache(garbage_collection=True)
        self._report("note", text="Out of memory: halving the micro-batch, same batch size.")

    @torch.no_grad()
    def summed_loss(self, examples: Sequence[Example]) -> float:
        """Of this rank's `examples`, without dropout or smoothing."""
        self._loss.eval()
        _seed(0, self.args.device)
        total = self._within_memory(
            lambda micro_batches: sum(map(float, self._losses(micro_batches, 0.0))),
            examples,
            self._feeder.micro_batches(examples),
        )
        self._loss.train()
        return float(total)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        size = self._feeder.batches.batch_size
        own = sum(
            self.summed_loss(self._ranks.share(self._valid[start : start + size]))
            for start in range(0, len(self._valid), size)
        )
        terms = sum(map(self._objective.loss_terms, self._valid))
        metrics = {"eval_loss": self._ranks.total(own)[0] / terms}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def floating_point_ops(self, inputs: Any) -> int:
        return 0

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        folder = Path(str(output_dir))
        weights = copy_weights(self.model)
        if self._ranks.is_main_process:
            folder.mkdir(parents=True, exist_ok=True)
            save_file(weights, folder / _WEIGHTS)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        restore_weights(self.model, load_file(Path(resume_from_checkpoint) / _WEIGHTS))

    # Every step seeds itself, so there is no random state to keep.
    def _save_rng_state(self, output_dir: str) -> None:
        pass

    def _load_rng_state(self, checkpoint: str | None) -> None:
        pass


def _seed(seed: int, device: torch.device) -> None:
    # Not `torch.manual_seed`, which records a stack trace for each kind of absent device.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
