"""What watches a run: progress, checkpoints, divergence and early stopping."""

import math
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from transformers import TrainerCallback

from corpusmill.training import checkpoints
from corpusmill.training.ranks import Ranks
from corpusmill.training.weights import Weights, copy_weights
from corpusmill.utils.errors import InputError

Report = Callable[..., None]
"""Takes an event's name and its fields."""

_BEST_WEIGHTS = "best.safetensors"


def curve_point(entry: dict[str, Any]) -> dict[str, float]:
    """The values of one of Trainer's log entries that we plot, under our names."""
    names = {"loss": "train_loss", "eval_loss": "valid_loss", "learning_rate": "learning_rate"}
    return {ours: entry[theirs] for theirs, ours in names.items() if theirs in entry}


class Supervisor(TrainerCallback):
    """Reports progress, checkpoints by time and when told to stop, and stops a diverged run."""

    def __init__(
        self, folder: Path, seconds: float, stop: threading.Event, report: Report, ranks: Ranks
    ) -> None:
        self.interrupted = False
        self._folder = folder
        self._seconds = seconds
        self._stop = stop
        self._report = report
        self._ranks = ranks
        self._last_saved = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._report("step", step=state.global_step)
        finished = state.global_step >= state.max_steps
        due = self._ranks.is_main_process and time.monotonic() - self._last_saved >= self._seconds
        # Clocks and signals differ between ranks, and all must save or stop at the same step.
        stopping, saving = map(bool, self._ranks.total(self._stop.is_set(), due))
        self.interrupted = stopping and not finished
        control.should_save = (stopping or saving) and not finished
        control.should_training_stop |= stopping
        control.should_log |= finished
        control.should_evaluate |= finished and args.eval_strategy != "no"

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._ranks.is_main_process:
            checkpoints.commit(_written(args, state), self._folder, state.global_step)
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


class EarlyStopping(TrainerCallback):
    """Keeps the weights with the lowest validation loss. List it before the `Supervisor`."""

    def __init__(self, patience: int, checkpoint: Path | None, ranks: Ranks) -> None:
        self.best: Weights | None = None
        self.best_step = 0
        self.stopped = False
        self._patience = patience
        self._ranks = ranks
        if checkpoint and (checkpoint / _BEST_WEIGHTS).is_file():
            self.best = {k: v.clone() for k, v in load_file(checkpoint / _BEST_WEIGHTS).items()}

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        # From the log, which a checkpoint holds, so a resumed run has lost no patience.
        seen = [(e["eval_loss"], e["step"]) for e in state.log_history if "eval_loss" in e]
        self.best_step = min(seen)[1]
        if self.best_step == state.global_step:
            self.best = copy_weights(given["model"])
        elif sum(step > self.best_step for _, step in seen) >= self._patience:
            self.stopped = control.should_training_stop = True
            # A run resumed from here would go on past its end.
            control.should_save = False

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.best and self._ranks.is_main_process:
            save_file(self.best, _written(args, state) / _BEST_WEIGHTS)


def _written(args: Any, state: Any) -> Path:
    return Path(args.output_dir) / f"checkpoint-{state.global_step}"
