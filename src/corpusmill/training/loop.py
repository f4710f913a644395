"""The training loop: optimiser steps, logging, validation, early stopping and checkpoints."""

import math
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import chain

import numpy as np
import torch

from corpusmill.objectives.common.base import Example
from corpusmill.training import checkpoints
from corpusmill.training.feeding import LocalBatch
from corpusmill.training.losses import LossRunner
from corpusmill.training.new_rows import NewRowBoost
from corpusmill.training.optimization import Schedule, create_optimizer, create_scheduler
from corpusmill.training.ranks import Ranks
from corpusmill.training.spec import Report, TrainingSpec
from corpusmill.training.state import TrainingState
from corpusmill.training.weights import copy_weights, restore_weights, trainable
from corpusmill.utils.errors import InputError

_MAX_GRAD_NORM = 1.0
_MIN_CHECKPOINT_INTERVAL = 60


def checkpoint_interval(wanted: float | None, last_took: float) -> float:
    """Seconds between checkpoints. By default, they add at most a tenth to the training time."""
    return max(_MIN_CHECKPOINT_INTERVAL, 10 * last_took) if wanted is None else wanted


class TrainingLoop:
    """Every rank runs one, and all of them make the same decisions at the same steps."""

    def __init__(
        self,
        spec: TrainingSpec,
        schedule: Schedule,
        runner: LossRunner,
        valid: Sequence[Example],
        boost: NewRowBoost,
        ranks: Ranks,
        report: Report,
        smoothing: float,
    ) -> None:
        assert spec.recipe.train
        self._spec = spec
        self._train = spec.recipe.train
        self._schedule = schedule
        self._runner = runner
        self._smoothing = smoothing
        self._valid = runner.validation_batches(valid)
        self._boost = boost
        self._ranks = ranks
        self._report = report
        self._parameters = list(trainable(runner.model).values())
        optimizer = create_optimizer(runner.model, self._train, schedule.learning_rate)
        scheduler = create_scheduler(optimizer, self._train, schedule.steps)
        self.state = TrainingState(runner.model, optimizer, scheduler)

    def run(self, stop: threading.Event) -> bool:
        """Train from the current state. Return False, after a checkpoint, if `stop` was set."""
        state, schedule, ranks = self.state, self._schedule, self._ranks
        ranks.wait_for_all()  # Some may still be reading the checkpoint.
        logged_step, saved_at, saving_took = state.step, time.monotonic(), 0.0
        # The sum stays on the device, so that the CPU need not wait for a GPU at every step.
        loss_sum = torch.zeros((), device=ranks.device)
        state.optimizer.zero_grad()
        steps = range(state.step, schedule.steps)
        with closing(self._runner.feeder.local_batches(steps)) as batches:
            for batch in batches:
                rate = float(state.optimizer.param_groups[0]["lr"])
                loss_sum += self._step(batch)
                self._report("step", step=state.step)
                last = state.step == schedule.steps
                if last or state.step % schedule.log_every == 0:
                    [total] = ranks.sum(float(loss_sum))
                    self._log(train_loss=total / (state.step - logged_step), learning_rate=rate)
                    loss_sum.zero_()
                    logged_step = state.step
                if self._valid and (last or state.step % schedule.validate_every == 0):
                    self._validate()
                    last = last or self._out_of_patience()
                if last:
                    break
                # All ranks must act alike, so rank 0's clock decides, and any rank's signal.
                interval = checkpoint_interval(self._train.checkpoint_seconds, saving_took)
                due = time.monotonic() - saved_at >= interval
                stopping, saving = ranks.sum(stop.is_set(), due and ranks.is_main_process)
                if stopping or saving:
                    started = time.monotonic()
                    self._save_checkpoint()
                    saved_at = time.monotonic()
                    saving_took = saved_at - started
                if stopping:
                    return False
        if state.best_weights:
            restore_weights(state.model, state.best_weights)
        return True

    @property
    def exported_step(self) -> int:
        """The step whose weights the model has at the end of `run`."""
        if not self._train.early_stopping:
            return self.state.step
        losses = self._validation_losses()
        return min(losses, key=lambda step: losses[step])

    def _step(self, batch: LocalBatch) -> torch.Tensor:
        state, arguments = self.state, self._train.arguments
        # Seeding every step makes dropout the same in a resumed run as in an uninterrupted one.
        seeds = np.random.SeedSequence([self._spec.recipe.seed, state.step])
        seed = int(seeds.generate_state(1)[0]) + self._ranks.index
        loss = self._runner.backward(batch, self._smoothing, seed)
        max_norm = _MAX_GRAD_NORM if arguments.max_grad_norm is None else arguments.max_grad_norm
        if max_norm:
            torch.nn.utils.clip_grad_norm_(self._parameters, max_norm)
        self._boost.step(state.optimizer)
        if not arguments.schedules_by_validation:
            state.scheduler.step()
        state.optimizer.zero_grad()
        state.step += 1
        return loss

    def _validate(self) -> None:
        objective = self._runner.feeder.encoder.objective
        [total] = self._ranks.sum(sum(map(self._runner.local_loss, self._valid)))
        loss = total / sum(map(objective.loss_terms, chain.from_iterable(self._valid)))
        self._log(valid_loss=loss)
        if self._train.arguments.schedules_by_validation:
            self.state.scheduler.step(loss)
        if self._train.early_stopping and self.exported_step == self.state.step:
            self.state.best_weights = copy_weights(self.state.model)

    def _out_of_patience(self) -> bool:
        patience, best_step = self._train.early_stopping, self.exported_step
        since_best = sum(step > best_step for step in self._validation_losses())
        return patience is not None and since_best >= patience

    def _validation_losses(self) -> dict[int, float]:
        """By step. They come from the curve, so they include those from before a resume."""
        points = (point for point in self.state.curve if "valid_loss" in point["values"])
        return {point["step"]: point["values"]["valid_loss"] for point in points}

    def _log(self, **values: float) -> None:
        step = self.state.step
        if not all(map(math.isfinite, values.values())):
            raise InputError(
                f"The loss is no longer a finite number at step {step}. "
                f"Lower `train.learning_rate`, which is {self._schedule.learning_rate:g}."
            )
        self.state.curve.append({"step": step, "values": values})
        self._report("curve", step=step, values=values)

    def _save_checkpoint(self) -> None:
        folder = self._spec.scratch / "checkpoint"
        self.state.save(folder, write=self._ranks.is_main_process)
        if self._ranks.is_main_process:
            checkpoints.commit(folder, self._spec.checkpoints, self.state.step)
        # This also keeps a stopped rank from exiting, upon which torchrun would kill rank 0.
        self._ranks.wait_for_all()
