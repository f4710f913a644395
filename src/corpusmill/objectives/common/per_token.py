"""The base of the tasks whose examples have a label for each token, many of them IGNORED."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, Module, Tensor, Tensors
from corpusmill.objectives.common.base import IGNORED, Example, Objective
from corpusmill.objectives.common.batching import pad, pad_inputs, run_in_batches

_PREDICTION_TOKENS = 2048


class PerToken(Objective):
    can_lose_text = False

    @abstractmethod
    def logits(self, model: Module, batch: Tensors) -> Tensor:
        """A row of logits for each of the batch's `positions`: those that have a label."""

    def loss_terms(self, example: Example) -> int:
        return int(np.count_nonzero(example["labels"] != IGNORED))

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        labels = pad([example["labels"] for example in examples], IGNORED).flatten()
        # The positions are found on the CPU, because a boolean index would force a GPU sync.
        positions = (labels != IGNORED).nonzero().flatten()
        scored = {"positions": positions, "targets": labels[positions]}
        return pad_inputs(examples, tokenizer) | scored

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from torch.nn import functional

        logits, targets = self.logits(model, batch).float(), batch["targets"]
        return functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)

    def run_windows(
        self,
        bundle: ModelBundle,
        rows: Sequence[Sequence[Example]],
        measure: Callable[[Tensors], Sequence[Any]],
    ) -> list[list[Any]]:
        """For each row, what `measure` returns at the labelled positions of all its windows."""
        device, tokenizer = next(bundle.model.parameters()).device, bundle.tokenizer

        def run(examples: list[Example]) -> list[list[Any]]:
            batch = {k: v.to(device) for k, v in self.collate(examples, tokenizer).items()}
            values = iter(measure(batch))
            return [list(islice(values, self.loss_terms(example))) for example in examples]

        windows = [example for row in rows for example in row]
        answers = iter(run_in_batches(windows, _PREDICTION_TOKENS, run))
        return [[value for window in islice(answers, len(row)) for value in window] for row in rows]


def model_inputs(batch: Tensors) -> Tensors:
    return {name: batch[name] for name in ("input_ids", "attention_mask")}
