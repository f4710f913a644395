"""From a training spec to an exported model. Every rank runs this; only the first writes."""

import threading
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.config.training import Train
from corpusmill.objectives.common.base import Example
from corpusmill.store import Artifact, write_json
from corpusmill.training import checkpoints
from corpusmill.training.arguments import training_arguments
from corpusmill.training.batches import Batches, CorpusRows, Encoder
from corpusmill.training.exporting import check_export, examples_to_check, export
from corpusmill.training.feeding import Feeder
from corpusmill.training.new_rows import NewRowBoost
from corpusmill.training.ranks import Ranks
from corpusmill.training.spec import SUMMARY, StoppedError, TrainingSpec
from corpusmill.training.supervision import EarlyStopping, Report, Supervisor, curve_point
from corpusmill.training.teacher import Teacher
from corpusmill.training.trainable_model import TrainableModel
from corpusmill.training.trainer import BatchTrainer
from corpusmill.training.used_rows import can_skip_rows, only_used_rows
from corpusmill.training.weights import copy_weights, restore_weights, trainable
from corpusmill.utils.errors import InputError

_VALID_ROWS = 512
_VALID_ROWS_TO_STOP_EARLY = 2000
_HEAD_ROWS = 12_000


def fit(spec: TrainingSpec, stop: threading.Event, report: Report) -> None:
    ranks = Ranks()
    if spec.recipe.train:
        Fitting(spec, spec.recipe.train, ranks, stop, report).run()
    elif ranks.is_main_process:
        objective = spec.recipe.objective(spec.task_config)
        export(TrainableModel.in_plain_floats(spec, objective), spec, [])
        write_json(spec.output / SUMMARY, {"curve": []})


class Fitting:
    def __init__(
        self, spec: TrainingSpec, train: Train, ranks: Ranks, stop: threading.Event, report: Report
    ) -> None:
        self._spec, self._train, self._ranks, self._report = spec, train, ranks, report
        self._sharded = train.fsdp and ranks.count > 1
        self._objective = objective = spec.recipe.objective(spec.task_config)
        self._trainee = trainee = TrainableModel(spec, objective, ranks.device)
        self._encoder = Encoder(objective, trainee.tokenizer, trainee.max_length)
        teacher = None
        if spec.teacher:
            scratch = spec.scratch / f"teacher-{ranks.index}"
            teacher = Teacher(spec.teacher, objective, ranks.device, scratch)
        corpora = _open_corpora(spec, spec.train, teacher)
        self._corpora = list(corpora.values())
        self._longest_target: list[Example] = []
        if trainee.lengths.longest_target:
            name, row = trainee.lengths.longest_target
            self._longest_target = self._encoder(corpora[name].take(np.array([row])), corpora[name])
        weights = [spec.recipe.data[name].weight for name in corpora]
        self._batches = Batches(
            self._corpora,
            [weight or 1 for weight in weights] if any(weights) else None,
            self._encoder,
            batch_size=train.batch_size,
            seed=spec.recipe.seed,
        )
        self._valid = self._validation_examples()
        self._arguments = training_arguments(
            train,
            trainee,
            self._batches,
            ranks,
            seed=spec.recipe.seed,
            scratch=spec.scratch,
            validate=bool(self._valid),
        )
        self._checkpoint: Path | None
        self._checkpoint, self._done = checkpoints.newest_whole(spec.checkpoints) or (None, 0)
        self._supervisor = Supervisor(
            spec.checkpoints, train.checkpoint_seconds, stop, report, ranks
        )

    def run(self) -> None:
        started = time.monotonic()
        model = self._starting_model()
        with self._fewest_embedding_rows(model):
            trainer, summary = self._optimise(model)
            summary["seconds"] = round(time.monotonic() - started, 1)
        summary["trainable_weights"] = sum(p.numel() for p in trainable(model).values())
        losses = [
            trainer.summed_loss([example]) / max(1, self._objective.loss_terms(example))
            for example in examples_to_check(self._encoder, self._corpora)
        ]
        rebuilt = self._sharded or self._trainee.settings.quantize
        weights = copy_weights(model) if rebuilt else None
        if self._ranks.is_main_process:
            trainee = self._rebuilt_with(weights) if weights else self._trainee
            export(trainee, self._spec, [*self._batches.sample, *self._longest_target])
            check_export(trainee, self._spec, self._corpora, losses, summary["precision"])
            write_json(self._spec.output / SUMMARY, summary)

    def _validation_examples(self) -> list[Example]:
        corpora = list(_open_corpora(self._spec, self._spec.valid).values())
        if self._train.early_stopping and not corpora:
            raise InputError(
                "train.early_stopping: There are no validation rows. Give a corpus `valid` files, "
                "or leave `holdout.valid` on."
            )
        size = _VALID_ROWS_TO_STOP_EARLY if self._train.early_stopping else _VALID_ROWS
        examples = self._encoder.sample(corpora, size)[: 4 * size]
        if self._train.early_stopping and not examples:
            raise InputError(
                "train.early_stopping: No validation row is left to compute a loss on. Raise "
                "`model.max_length` if their targets are too long, or give other `valid` rows."
            )
        return examples

    def _starting_model(self) -> Any:
        trainee, ranks = self._trainee, self._ranks
        for part in trainee.parts.values() if not self._sharded else ():
            part.to(ranks.device)
        # A model from a config has no features to fit a head to.
        if self._spec.base:
            self._objective.start_head(trainee.assemble(), trainee.tokenizer, self._head_examples)
        if self._train.gradient_checkpointing:
            trainee.recompute_activations()
        trainee.add_adapters()
        model = trainee.assemble()
        ranks.broadcast(trainable(model).values())
        return model

    def _head_examples(self) -> list[Example]:
        # A checkpoint holds the head, and the other ranks get the first one's.
        if self._checkpoint or not self._ranks.is_main_process or self._train.fsdp:
            return []
        self._report("stage", text="Fitting the new head")
        rows = min(_HEAD_ROWS, self._arguments.max_steps * self._batches.batch_size)
        return self._encoder.sample(self._corpora, rows)

    def _fewest_embedding_rows(self, model: Any) -> AbstractContextManager[None]:
        # Decided by the recipe and the data alone, so that any machine can resume a checkpoint.
        loaded = self._trainee.last
        plain = model is loaded.model and not loaded.new_ids and not self._train.fsdp
        examples = plain and can_skip_rows(model) and self._batches.all_examples()
        return only_used_rows(model, [*examples, *self._valid]) if examples else nullcontext()

    def _optimise(self, model: Any) -> tuple[BatchTrainer, dict[str, Any]]:
        train, ranks, arguments = self._train, self._ranks, self._arguments
        early = train.early_stopping and EarlyStopping(
            train.early_stopping, self._checkpoint, ranks
        )
        new_ids = [] if self._sharded else self._trainee.last.new_ids
        boost = NewRowBoost(list(self._trainee.parts.values())[-1], new_ids)
        kind = BatchTrainer
        if self._sharded:
            from corpusmill.training.sharding import ShardedTrainer as kind
        trainer = kind(
            model=model,
            args=arguments,
            callbacks=[boost, *([early] if early else []), self._supervisor],
            feeder=Feeder(self._batches, self._encoder, ranks),
            valid=self._valid,
            ranks=ranks,
            smoothing=train.label_smoothing,
            report=self._report,
        )
        device = ranks.device.type + (f" × {ranks.count}" if ranks.count > 1 else "")
        self._report("start", steps=arguments.max_steps, done=self._done, device=device)
        trainer.train(resume_from_checkpoint=str(self._checkpoint) if self._checkpoint else None)
        if self._supervisor.interrupted and not (early and early.stopped):
            raise StoppedError
        if early and early.best:
            restore_weights(model, early.best)
        steps = trainer.state.global_step
        return trainer, {
            "steps": steps,
            "exported_step": early.best_step if early else steps,
            "epochs": round(steps / self._batches.steps_per_epoch, 2),
            "batch_size": self._batches.batch_size,
            "learning_rate": arguments.learning_rate,
            "device": ranks.device.type,
            "ranks": ranks.count,
            "precision": "bf16" if arguments.bf16 else "fp16" if arguments.fp16 else "fp32",
            "resumed_from_step": self._done,
            "curve": [
                {"step": entry["step"], "values": values}
                for entry in trainer.state.log_history
                if (values := curve_point(entry))
            ],
        }

    def _rebuilt_with(self, weights: dict[str, Any]) -> TrainableModel:
        """A second copy of the trained model, neither quantised nor spread over the ranks."""
        trainee = TrainableModel.in_plain_floats(self._spec, self._objective)
        trainee.add_adapters()
        restore_weights(trainee.assemble(), weights)
        return trainee


def _open_corpora(
    spec: TrainingSpec, shards: dict[str, list[Path]], teacher: Teacher | None = None
) -> dict[str, CorpusRows]:
    from corpusmill.vocab.stored import load_vocab

    vocab = load_vocab(Artifact.open(spec.vocab)) if spec.vocab else None
    recipe = spec.recipe
    return {
        name: CorpusRows(paths, recipe.pipe(name, vocab), recipe.data[name].languages, teacher)
        for name, paths in shards.items()
        if paths
    }
