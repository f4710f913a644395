"""What changes during training, and the files of a checkpoint that hold it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from corpusmill.store import write_json
from corpusmill.training.weights import (
    Weights,
    copy_weights,
    gather,
    is_sharded,
    restore_weights,
    shard_like,
)

_WEIGHTS = "trainable.safetensors"
_BEST_WEIGHTS = "best.safetensors"
_OPTIMIZER = "optimizer.pt"
_SCHEDULER = "scheduler.pt"
_SCALER = "scaler.pt"
_PROGRESS = "trainer_state.json"
# Checkpoints store the logged values under the names that transformers' Trainer uses.
_STORED_NAMES = {"train_loss": "loss", "valid_loss": "eval_loss", "learning_rate": "learning_rate"}


@dataclass
class TrainingState:
    """There is no random state to keep: batches and dropout depend only on the step's number.

    Checkpoints hold unsharded tensors, so any number of ranks can resume one.
    """

    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    scheduler: Any
    scaler: torch.amp.GradScaler | None = None
    step: int = 0
    """The number of steps done."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    """Each logged point, as {"step": 10, "values": {"train_loss": 0.5}}."""
    best_weights: Weights | None = None
    """With early stopping, the weights that had the lowest validation loss."""

    def save(self, folder: Path, *, write: bool) -> None:
        """All ranks must call this, to gather sharded tensors. Only one should `write`."""
        weights, optimizer = copy_weights(self.model), self.optimizer.state_dict()
        optimizer["state"] = {
            number: {k: gather(v) if is_sharded(v) else v for k, v in values.items()}
            for number, values in optimizer["state"].items()
        }
        if not write:
            return
        folder.mkdir(parents=True, exist_ok=True)
        save_file(weights, folder / _WEIGHTS)
        if self.best_weights:
            save_file(self.best_weights, folder / _BEST_WEIGHTS)
        torch.save(optimizer, folder / _OPTIMIZER)
        torch.save(self.scheduler.state_dict(), folder / _SCHEDULER)
        if self.scaler and self.scaler.is_enabled():
            torch.save(self.scaler.state_dict(), folder / _SCALER)
        history = [
            {"step": point["step"], **{_STORED_NAMES[k]: v for k, v in point["values"].items()}}
            for point in self.curve
        ]
        write_json(folder / _PROGRESS, {"global_step": self.step, "log_history": history})

    def load(self, folder: Path) -> None:
        restore_weights(self.model, load_file(folder / _WEIGHTS))
        if (best := folder / _BEST_WEIGHTS).is_file():
            # The tensors are copied because the next checkpoint deletes this file.
            self.best_weights = {name: value.clone() for name, value in load_file(best).items()}
        self._load_optimizer(folder / _OPTIMIZER)
        self.scheduler.load_state_dict(torch.load(folder / _SCHEDULER, weights_only=True))
        # A checkpoint from another kind of device has no loss scale.
        if self.scaler and (folder / _SCALER).is_file():
            self.scaler.load_state_dict(torch.load(folder / _SCALER, weights_only=True))
        progress = json.loads((folder / _PROGRESS).read_bytes())
        self.step = progress["global_step"]
        for entry in progress["log_history"]:
            values = {name: entry[key] for name, key in _STORED_NAMES.items() if key in entry}
            self.curve.append({"step": entry["step"], "values": values})

    def _load_optimizer(self, file: Path) -> None:
        parameters = [each for group in self.optimizer.param_groups for each in group["params"]]
        # Under FSDP a rank keeps only its slice, so it should not read the whole file into memory.
        mmap = is_sharded(parameters[0])
        saved = torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
        for number, values in saved["state"].items():
            for name, value in values.items():
                if torch.is_tensor(value) and value.shape == parameters[number].shape:
                    values[name] = shard_like(value, parameters[number])
        self.optimizer.load_state_dict(saved)
