"""transformers' Trainer, fed with our batches and made exactly resumable."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils.memory import clear_device_cache, should_reduce_batch_size
from safetensors.torch import load_file, save_file
from transformers import Trainer, TrainerCallback

from corpusmill.errors import InputError
from corpusmill.objectives.base import Example
from corpusmill.training import checkpoints
from corpusmill.training.batches import Batch, Batches, Encoder

Report = Callable[..., None]
"""Takes an event's name and its fields."""

_WEIGHTS = "trainable.safetensors"
_VALID_BATCH_ROWS = 32


class BatchTrainer(Trainer):
    def __init__(
        self,
        *,
        batches: Batches,
        valid: Sequence[Example],
        encoder: Encoder,
        smoothing: float,
        report: Report,
        **trainer_options: Any,
    ) -> None:
        super().__init__(eval_dataset=valid or None, **trainer_options)
        self._batches = batches
        self._valid = sorted(valid, key=encoder.objective.length)
        self._encoder = encoder
        self._smoothing = smoothing
        self._report = report
        self._micro_batch_tokens = math.inf

    def get_train_dataloader(self) -> Any:
        # A generator has no length, so Trainer runs it as one epoch of `max_steps`. It starts
        # only after a checkpoint is loaded, so the step counter is the position in the data.
        def from_current_step() -> Iterator[dict[str, Batch]]:
            for step in range(self.state.global_step, self.args.max_steps):
                yield {"batch": self._batches[step]}

        return from_current_step()

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        batch: Batch = inputs["batch"]
        model.train()
        while True:
            parts = self._split(batch.examples)
            try:
                return self._backward(model, parts, batch.mean_loss_terms)
            except RuntimeError as error:
                if not _out_of_memory(error):
                    raise
                if all(len(part) == 1 for part in parts):
                    raise InputError(
                        "The device ran out of memory on a single row. Lower `model.max_length`, "
                        "set `model.lora: true` or choose a smaller model."
                    ) from None
            # Outside the handler, whose traceback would keep the failed pass's tensors alive.
            model.zero_grad()
            clear_device_cache(garbage_collection=True)
            self._micro_batch_tokens = max(map(self._padded_tokens, parts)) // 2
            self._report("note", text="Out of memory: halving the micro-batch, same batch size.")

    def _backward(self, model: Any, parts: list[list[Example]], terms: float) -> torch.Tensor:
        # Dropout then depends on the step alone, whatever ran before it in this process.
        seeds = np.random.SeedSequence([self.args.seed, self.state.global_step])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        total = torch.zeros((), device=self.args.device)
        for part in parts:
            loss = self._loss(model, part, self._smoothing)
            self.accelerator.backward(loss / terms)
            total += loss.detach()
        return total / terms

    def _loss(self, model: Any, examples: Sequence[Example], smoothing: float) -> torch.Tensor:
        objective = self._encoder.objective
        tensors = self._prepare_inputs(objective.collate(examples, self._encoder.tokenizer))
        return objective.loss(model, tensors, smoothing)

    def _padded_tokens(self, examples: Sequence[Example]) -> int:
        return len(examples) * max(map(self._encoder.objective.length, examples))

    def _split(self, examples: list[Example]) -> list[list[Example]]:
        if len(examples) == 1 or self._padded_tokens(examples) <= self._micro_batch_tokens:
            return [examples]
        half = len(examples) // 2
        return self._split(examples[:half]) + self._split(examples[half:])

    @torch.no_grad()
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        model: Any = self.model
        model.eval()
        total = sum(
            float(self._loss(model, part, 0.0))
            for start in range(0, len(self._valid), _VALID_BATCH_ROWS)
            for part in self._split(self._valid[start : start + _VALID_BATCH_ROWS])
        )
        terms = sum(map(self._encoder.objective.loss_terms, self._valid))
        metrics = {"eval_loss": total / terms}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def floating_point_ops(self, inputs: Any) -> int:
        return 0

    # Checkpoints hold the trainable tensors by name and nothing else: frozen ones are rebuilt
    # from the base, and no renaming or untying on the way can change what is resumed.
    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        folder = Path(str(output_dir))
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {name: value.detach().contiguous() for name, value in self._trainable().items()}
        save_file(tensors, folder / _WEIGHTS)

    @torch.no_grad()
    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        saved = load_file(Path(resume_from_checkpoint) / _WEIGHTS)
        for name, parameter in self._trainable().items():
            parameter.copy_(saved[name])

    def _trainable(self) -> dict[str, torch.nn.Parameter]:
        model: Any = self.model
        return {name: value for name, value in model.named_parameters() if value.requires_grad}


def _out_of_memory(error: RuntimeError) -> bool:
    return bool(should_reduce_batch_size(error)) or "out of memory" in str(error)


def curve_point(entry: dict[str, Any]) -> dict[str, float]:
    """The values of one of Trainer's log entries that we plot, under our names."""
    names = {"loss": "train_loss", "eval_loss": "valid_loss", "learning_rate": "learning_rate"}
    return {ours: entry[theirs] for theirs, ours in names.items() if theirs in entry}


class Supervisor(TrainerCallback):
    """Reports progress, checkpoints by time and when told to stop, and stops a diverged run."""

    def __init__(self, folder: Path, seconds: float, stop: threading.Event, report: Report) -> None:
        self._folder = folder
        self._seconds = seconds
        self._stop = stop
        self._report = report
        self._last_saved = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report("step", step=state.global_step)
        finished = state.global_step >= state.max_steps
        stopping = self._stop.is_set() and not finished
        due = time.monotonic() - self._last_saved >= self._seconds
        control.should_save = stopping or (due and not finished)
        control.should_training_stop |= stopping
        control.should_log |= finished
        control.should_evaluate |= finished and args.eval_strategy != "no"

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        written = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        checkpoints.commit(written, self._folder, state.global_step)
        self._last_saved = time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        values = curve_point(given["logs"])
        if not all(map(math.isfinite, values.values())):
            raise InputError(
                f"The loss is no longer a finite number at step {state.global_step}. "
                f"Lower `train.learning_rate`, which is {args.learning_rate:g}."
            )
        if values:
            self._report("curve", step=state.global_step, values=values)
