"""One training run, from loading to export. Every rank runs this, and only rank 0 writes."""

import shutil
import threading
import time
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.integrations.liger import apply_liger_kernel
from transformers.integrations.neftune import activate_neftune

from corpusmill.config.training import Train
from corpusmill.models import own_code
from corpusmill.models.dtypes import StoredWeights, float32_products
from corpusmill.models.layout import MODEL
from corpusmill.models.sentence_encoder import SentenceEncoder
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.in_batch import InBatchObjective
from corpusmill.objectives.preference import Preference
from corpusmill.objectives.preference.reference import MARGINS, ReferenceMargins
from corpusmill.store import Artifact, write_json
from corpusmill.training import checkpoints
from corpusmill.training.batches import Batches, CorpusRows, Encoder
from corpusmill.training.exporting import batches_to_check, export, exported_losses
from corpusmill.training.feeding import Feeder
from corpusmill.training.gradient_cache import CachedLossRunner, turn_off_dropout
from corpusmill.training.kernels import faster_layers
from corpusmill.training.loop import TrainingLoop
from corpusmill.training.losses import LossRunner, autocast
from corpusmill.training.memory_budget import MemoryBudget
from corpusmill.training.new_rows import NewRowBoost
from corpusmill.training.optimization import Schedule
from corpusmill.training.precision import NAMES, Precision
from corpusmill.training.ranks import Ranks
from corpusmill.training.row_identity import unseen_rows
from corpusmill.training.spec import SUMMARY, Report, StoppedError, TrainingSpec
from corpusmill.training.teacher import Teacher
from corpusmill.training.trainable_model import TrainableModel
from corpusmill.training.used_rows import can_skip_rows, only_used_rows
from corpusmill.training.warm_run import WarmRun
from corpusmill.training.weights import Weights, copy_weights, restore_weights, trainable
from corpusmill.utils.errors import InputError, RunError
from corpusmill.vocab.stored import load_vocab

_VALID_ROWS = 512
_VALID_ROWS_TO_STOP_EARLY = 2000
_HEAD_ROWS = 12_000
_CPU = torch.device("cpu")
# How far the export's losses may be from the trained model's, absolute plus relative.
# Merging adapters and 16-bit products round differently from the model that was trained.
_TOLERANCE, _TOLERANCE_IN_16_BITS = 1e-3, 5e-2


def fit(spec: TrainingSpec, stop: threading.Event, report: Report) -> None:
    ranks = Ranks()
    with own_code.consent_of(spec.recipe.model):
        if spec.recipe.train:
            Fitting(spec, spec.recipe.train, ranks, report).run(stop)
        elif ranks.is_main_process:
            objective = spec.recipe.objective(spec.task_config)
            dtype = StoredWeights.in_folder(spec.base).dtype if spec.base else torch.float32
            export(TrainableModel.dequantized(spec, objective, dtype), spec, [], dtype)
            write_json(spec.output / SUMMARY, {"curve": []})


class Fitting:
    """Prepares the model and the data, runs the training loop, and exports the result."""

    def __init__(self, spec: TrainingSpec, train: Train, ranks: Ranks, report: Report) -> None:
        self._spec, self._train, self._ranks, self._report = spec, train, ranks, report
        self._sharded = train.fsdp and ranks.count > 1
        self._objective = objective = spec.recipe.objective(spec.task_config)
        self._precision = Precision.of(spec, ranks.device)
        assert spec.recipe.model
        budget = MemoryBudget(spec, ranks, self._precision.export)
        budget.check_weights_fit()
        # FSDP takes its slices from the CPU, but 4-bit weights are made on their device.
        device = _CPU if self._sharded and not spec.recipe.model.quantize else ranks.device
        self._model = model = TrainableModel(spec, objective, device, self._precision)
        if isinstance(objective, InBatchObjective):
            objective.learn_positives(chain(*spec.train.values(), *spec.valid.values()))
        if isinstance(objective, Preference) and spec.reference:
            objective.use_reference(ReferenceMargins(spec.reference / MARGINS), train.beta)
        teacher = None
        if spec.teacher:
            scratch = spec.scratch / f"teacher-{ranks.index}"
            teacher = Teacher(spec.teacher, objective, ranks.device, scratch)
        corpora = _open_corpora(spec, spec.train, teacher)
        self._corpora = list(corpora.values())
        self._encoder = Encoder(objective, model.tokenizer, model.max_length, self._corpora)
        self._longest_target: list[Example] = []
        if model.lengths.longest_target:
            name, row = model.lengths.longest_target
            self._longest_target = self._encoder(corpora[name].take(np.array([row])), corpora[name])
        weights = [spec.recipe.data[name].weight for name in corpora]
        self._batches = Batches(
            self._corpora,
            [weight or 1 for weight in weights] if any(weights) else None,
            self._encoder,
            batch_size=train.batch_size,
            seed=spec.recipe.seed,
        )
        self._schedule = Schedule.of(train, model, self._batches.steps_per_epoch)
        self._steps_per_epoch = self._batches.steps_per_epoch
        self._warm = WarmRun(spec, train, model, corpora, self._batches) if spec.champion else None
        if warm := self._warm:
            self._corpora, self._batches, self._schedule = warm.corpora, warm.batches, warm.schedule
            if teacher and warm.offsets is not None:
                teacher.offsets = warm.offsets.numpy()
        # The model reads each text of an example with in-batch negatives as a row of its own.
        sample = self._encoder.with_few_windows(self._batches.sample, np.random.default_rng(0))
        rows = objective.texts_in(sample) if isinstance(objective, InBatchObjective) else sample
        rows_in_a_batch = self._batches.batch_size * len(rows) // len(sample)
        self._memory_plan = budget.plan(list(map(objective.length, rows)), rows_in_a_batch)
        self._valid = self._validation_examples()
        found = checkpoints.latest_valid(spec.checkpoints)
        self._checkpoint = found[0] if found else None

    def run(self, stop: threading.Event) -> None:
        # Who asks for bf16 gets the CPU's own instructions.
        asked = self._train.precision == "bf16"
        with nullcontext() if asked else float32_products(self._model.last.model):
            summary, losses, weights = self._train_model(stop)
        if self._ranks.is_main_process:
            summary["dtype"] = NAMES[self._export_and_check(losses, weights)]
            write_json(self._spec.output / SUMMARY, summary)

    def _train_model(self, stop: threading.Event) -> tuple[dict[str, Any], list[float], Weights]:
        """The summary, the losses that the export must match, and any weights it may need."""
        started = time.monotonic()
        module = self._starting_model()
        prior = self._warm.prior_corrected(module) if self._warm else nullcontext()
        with self._fewest_embedding_rows(module), self._faster_layers(module), prior:
            runner = self._loss_runner(module)
            summary = self._optimise(runner, stop)
            summary["seconds"] = round(time.monotonic() - started, 1)
        summary["trainable_weights"] = sum(p.numel() for p in trainable(module).values())
        # Without rounding, where the base allows it, the export can be held to these more closely.
        runner.compute_in(self._precision.base)
        losses = [
            runner.summed_loss(examples) / max(1, sum(map(self._objective.loss_terms, examples)))
            for examples in batches_to_check(self._encoder, self._corpora)
        ]
        may_rebuild = self._needs_rebuild or self._precision.export != torch.float32
        return summary, losses, copy_weights(module) if may_rebuild else {}

    @property
    def _needs_rebuild(self) -> bool:
        return bool(self._sharded or self._model.settings.quantize or self._precision.rounds_base)

    def _export_and_check(self, losses: list[float], weights: Weights) -> torch.dtype:
        """Return the export's dtype: the base's, unless rounding to it changes the answers."""
        dtype = self._precision.export
        exported = self._export(dtype, weights if self._needs_rebuild else None)
        if dtype != torch.float32 and not self._agree(exported, losses, dtype):
            self._report("note", text="16 bits change this model's answers: exporting in float32.")
            shutil.rmtree(self._spec.output / MODEL)
            dtype = torch.float32
            exported = self._export(dtype, weights)
        checked = list(chain(*batches_to_check(self._encoder, self._corpora)))
        if not self._agree(exported, losses, dtype, self._objective.rounding_factor(checked)):
            raise RunError(
                "The export does not answer as the trained model did, so it is not kept. On the "
                f"same rows its losses are {np.round(exported, 4)}, against {np.round(losses, 4)}."
            )
        return dtype

    def _agree(
        self, exported: list[float], losses: list[float], dtype: torch.dtype, factor: float = 1
    ) -> bool:
        # On a GPU, 4-bit layers and compiled ones round their products even without autocast.
        rounds = self._model.settings.quantize or self._train.compile
        on_a_gpu = self._ranks.device.type == "cuda"
        exact = dtype == self._precision.base == torch.float32 and not (rounds and on_a_gpu)
        limit = factor * (_TOLERANCE if exact else _TOLERANCE_IN_16_BITS)
        return len(exported) == len(losses) and np.allclose(exported, losses, limit, limit)

    def _export(self, dtype: torch.dtype, weights: Weights | None) -> list[float]:
        """Export, and return the export's losses. Only one copy of the model is held at a time.

        With `weights`, the model is built again around them, neither quantised nor sharded.
        """
        if weights:
            self._model.release()
            self._model = TrainableModel.dequantized(self._spec, self._objective, dtype)
            self._model.add_adapters()
            restore_weights(self._model.assemble(), weights)
        export(self._model, self._spec, [*self._batches.sample, *self._longest_target], dtype)
        self._model.release()
        device = _CPU if weights else self._ranks.device
        return exported_losses(self._model, self._spec, self._corpora, device)

    def _validation_examples(self) -> list[Example]:
        spec, train = self._spec, self._train
        by_name = _open_corpora(spec, spec.valid)
        corpora = list(by_name.values())
        if self._warm:
            assert spec.base
            # An earlier version may have trained on rows that are in valid today.
            unseen = {name: unseen_rows(spec.base, spec.valid[name]) for name in by_name}
            corpora = [by_name[name].only(rows) for name, rows in unseen.items() if len(rows)]
        size = _VALID_ROWS_TO_STOP_EARLY if train.early_stopping else _VALID_ROWS
        examples = self._encoder.sample(corpora, size)[: 4 * size]
        if examples or not (train.early_stopping or train.arguments.schedules_by_validation):
            return examples
        setting = "early_stopping" if train.early_stopping else "arguments.lr_scheduler_type"
        if not corpora:
            raise InputError(
                f"train.{setting}: There are no validation rows. Give a corpus `valid` files, "
                "or leave `holdout.valid` on."
            )
        raise InputError(
            f"train.{setting}: No validation row is left to compute a loss on. Raise "
            "`model.max_length` if their targets are too long, or give other `valid` rows."
        )

    def _starting_model(self) -> torch.nn.Module:
        model, ranks = self._model, self._ranks
        # FSDP moves the model itself, in slices, because all of it may not fit on one device.
        if not self._sharded:
            for part in model.parts.values():
                part.to(ranks.device)
        # A model from a config has no pretrained features to fit a head to.
        if self._spec.base:
            assembled = model.assemble()
            if isinstance(self._objective, InBatchObjective | Preference):
                turn_off_dropout(assembled)
            with self._faster_layers(assembled), autocast(ranks.device, self._precision.compute):
                if self._warm:
                    self._warm.init_head(assembled, self._head_examples)
                else:
                    self._objective.init_head(assembled, model.tokenizer, self._head_examples)
        if self._train.gradient_checkpointing:
            model.enable_gradient_checkpointing()
        elif self._memory_plan.checkpointing and model.supports_gradient_checkpointing:
            self._report("note", text="Memory is short: turning on gradient checkpointing.")
            model.enable_gradient_checkpointing()
        model.add_adapters()
        for part in model.parts.values():
            part.config.get_text_config().use_cache = False
            if self._train.arguments.use_liger_kernel:
                apply_liger_kernel(part, None)
            if alpha := self._train.arguments.neftune_noise_alpha:
                activate_neftune(part, alpha)
        module: torch.nn.Module = model.assemble()
        ranks.broadcast(trainable(module).values())
        return module

    def _head_examples(self) -> list[Example]:
        # A checkpoint already holds the head, and the other ranks get it from rank 0.
        if self._checkpoint or not self._ranks.is_main_process or self._train.fsdp:
            return []
        self._report("stage", text="Fitting the new head")
        rows = min(_HEAD_ROWS, self._schedule.steps * self._batches.batch_size)
        return self._encoder.for_head_fitting(self._encoder.sample(self._corpora, rows))

    def _fewest_embedding_rows(self, model: torch.nn.Module) -> AbstractContextManager[None]:
        # This depends only on the recipe and the data, so that any machine can resume a checkpoint.
        loaded = self._model.last
        if isinstance(model, SentenceEncoder):
            model = model.model
        eligible = model is loaded.model and not loaded.new_ids and not self._train.fsdp
        examples = self._batches.all_examples() if eligible and can_skip_rows(model) else None
        return only_used_rows(model, [*examples, *self._valid]) if examples else nullcontext()

    def _faster_layers(self, model: torch.nn.Module) -> AbstractContextManager[None]:
        # torch.compile fuses the layers itself.
        return nullcontext() if self._train.compile else faster_layers(model, self._ranks.device)

    def _loss_runner(self, model: torch.nn.Module) -> LossRunner:
        feeder = Feeder(self._batches, self._encoder, self._ranks)
        if not self._sharded:
            feeder.micro_batch_tokens = self._memory_plan.micro_batch_tokens
            shares = self._objective.shares_prefixes(model)
            feeder.shares_prefixes = shares and not self._train.compile
            in_batch = isinstance(self._objective, InBatchObjective)
            runner = CachedLossRunner if in_batch else LossRunner
            return runner(model, feeder, self._ranks, self._report, self._precision.compute)
        from corpusmill.training.sharding import ShardedLossRunner

        return ShardedLossRunner(model, feeder, self._ranks, self._report, self._precision.compute)

    @property
    def _smoothing(self) -> float:
        # Smoothing caps the lead of a row's class. Once a warm start's offsets are taken off
        # again, a class that is rare in the data would then lose its own rows.
        if self._warm and self._warm.offsets is not None:
            return 0.0
        return self._objective.label_smoothing(self._train.label_smoothing)

    def _optimise(self, runner: LossRunner, stop: threading.Event) -> dict[str, Any]:
        """Run the training loop, and return the summary of the run."""
        ranks, schedule = self._ranks, self._schedule
        if self._train.compile:
            runner.compile()
        new_ids = [] if self._sharded else self._model.last.new_ids
        boost = NewRowBoost(list(self._model.parts.values())[-1], new_ids)
        loop = TrainingLoop(
            self._spec, schedule, runner, self._valid, boost, ranks, self._report, self._smoothing
        )
        device = ranks.device.type + (f" × {ranks.count}" if ranks.count > 1 else "")
        loop.state.scaler = runner.scaler
        if self._checkpoint:
            loop.state.load(self._checkpoint)
        resumed_step = loop.state.step
        self._report("start", steps=schedule.steps, done=resumed_step, device=device)
        if not loop.run(stop):
            raise StoppedError
        return {
            "steps": loop.state.step,
            "exported_step": loop.exported_step,
            "epochs": round(loop.state.step / self._steps_per_epoch, 2),
            "batch_size": self._batches.batch_size,
            "learning_rate": schedule.learning_rate,
            "device": ranks.device.type,
            "ranks": ranks.count,
            "precision": NAMES[self._precision.compute],
            "resumed_from_step": resumed_step,
            **(self._warm.summary() if self._warm else {}),
            "curve": loop.state.curve,
        }


def _open_corpora(
    spec: TrainingSpec, shards: dict[str, list[Path]], teacher: Teacher | None = None
) -> dict[str, CorpusRows]:
    vocab = load_vocab(Artifact.open(spec.vocab)) if spec.vocab else None
    recipe = spec.recipe
    return {
        name: CorpusRows(paths, recipe.pipe(name, vocab), recipe.data[name].languages, teacher)
        for name, paths in shards.items()
        if paths
    }
