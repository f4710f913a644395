"""How a warm start differs from the cold start that the recipe describes."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import cast

import torch

from corpusmill.config.training import Train
from corpusmill.models import hf
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.label_values import Kind
from corpusmill.objectives.text_classification import TextClassification, label_kinds
from corpusmill.objectives.text_classification.class_weights import CLASS_WEIGHTS
from corpusmill.objectives.text_classification.head_fitting import fit_last_layer
from corpusmill.training.batches import Batches, CorpusRows, Encoder
from corpusmill.training.optimization import Schedule
from corpusmill.training.spec import TrainingSpec
from corpusmill.training.trainable_model import TrainableModel
from corpusmill.training.warm_head import offset_in_training, prior_offsets
from corpusmill.training.warm_rows import WarmRows

_VALIDATIONS = 2


class WarmRun:
    """One pass over a mix of new and replayed rows, sized as a fraction of the cold start."""

    def __init__(
        self,
        spec: TrainingSpec,
        train: Train,
        model: TrainableModel,
        corpora: Mapping[str, CorpusRows],
        cold_batches: Batches,
    ) -> None:
        assert spec.champion and model.head_change
        self._version, self._model = spec.champion.version, model
        self._to_fit = model.head_change.to_fit
        cold = Schedule.of(train, model, cold_batches.steps_per_epoch)
        epochs = cold.steps / cold_batches.steps_per_epoch
        self._rows = rows = WarmRows(
            spec, model.objective, epochs, cold.steps, new_classes=bool(self._to_fit)
        )
        self.corpora = [corpora[name].only(numbers) for name, numbers in rows.parts()]
        encoder = Encoder(model.objective, model.tokenizer, model.max_length, [*corpora.values()])
        self.batches = Batches(
            self.corpora, None, encoder, batch_size=cold_batches.batch_size, seed=spec.recipe.seed
        )
        steps = self.batches.steps_per_epoch
        rate = cold.learning_rate
        # New outputs that `init_head` cannot fit have as far to go as in a cold start.
        has_unfitted_outputs = self._to_fit and (self.offsets is None or train.fsdp)
        if not has_unfitted_outputs:
            rate *= rows.budget.rate_fraction
        own = train.model_copy(update={"steps": steps, "learning_rate": rate})
        self.schedule = Schedule.of(own, model, steps)
        if not (train.early_stopping or train.arguments.schedules_by_validation):
            # Five validations would take a large part of so short a run.
            self.schedule = replace(self.schedule, validate_every=math.ceil(steps / _VALIDATIONS))

    def summary(self) -> dict[str, int]:
        return {
            "warm_start_version": self._version,
            "new_rows": self._rows.new_rows,
            "replayed_rows": self._rows.replayed_rows,
        }

    def init_head(self, module: hf.Model, examples: Callable[[], list[Example]]) -> None:
        """Like `Objective.init_head`, but only the outputs of new and merged classes are fitted."""
        objective, tokenizer = self._model.objective, self._model.tokenizer
        objective.init_head(module, tokenizer, list)  # Without examples, it fits nothing.
        offsets = self.offsets
        if offsets is None or not self._to_fit or not (sample := examples()):
            return
        kind, weights = self._label_kind, objective.task_config.get(CLASS_WEIGHTS)

        def loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
            return label_kinds.summed_loss(kind, logits + offsets, labels, class_weights=weights)

        fit_last_layer(module, tokenizer, sample, loss, only=self._to_fit)

    def prior_corrected(self, module: torch.nn.Module) -> AbstractContextManager[None]:
        return nullcontext() if self.offsets is None else offset_in_training(module, self.offsets)

    @property
    def _label_kind(self) -> Kind:
        return cast(Kind, self._model.objective.task_config["labels"]["kind"])

    @cached_property
    def offsets(self) -> torch.Tensor | None:
        """What is added to the logits in training. None unless each row as a whole has classes."""
        objective = self._model.objective
        if not (isinstance(objective, TextClassification) and objective.classes()):
            return None
        return prior_offsets(*self._rows.class_fractions(), multi_label=self._label_kind == "multi")
