"""The base of the tasks whose examples have a label for each token, many of them IGNORED."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from corpusmill.models import hf
from corpusmill.models.runtimes import Arrays
from corpusmill.models.types import Module, Tensor, Tensors
from corpusmill.objectives.common.base import IGNORED, Example, Objective
from corpusmill.objectives.common.batching import (
    as_tensors,
    input_arrays,
    pad_array,
    run_in_batches,
)

T = TypeVar("T")
PREFIX_IDS = "prefix_ids"
"""In a batch, the tokens that all rows start with. Its other tensors still hold whole rows."""
_PREDICTION_TOKENS = 2048


class PerToken(Objective):
    can_lose_text = False

    @abstractmethod
    def logits(self, model: Module, batch: Tensors) -> Tensor:
        """A row of logits for each of the batch's `positions`: those that have a label."""

    def loss_terms(self, example: Example) -> int:
        return int(np.count_nonzero(example["labels"] != IGNORED))

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        return as_tensors(self._arrays(examples, tokenizer))

    def _arrays(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Arrays:
        arrays = labelled_arrays(examples, tokenizer)
        if shared := self.shared_length(examples):
            return {**arrays, PREFIX_IDS: arrays["input_ids"][:1, :shared].copy()}
        return arrays

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from torch.nn import functional

        logits, targets = self.logits(model, batch).float(), batch["targets"]
        return functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)

    def run_windows(
        self,
        tokenizer: hf.Tokenizer,
        rows: Sequence[Sequence[Example]],
        measure: Callable[[Arrays], Sequence[Any]],
        *,
        shares_prefix: bool = False,
    ) -> list[list[Any]]:
        """For each row, what `measure` returns at the labelled positions of all its windows."""

        def run(examples: list[Example]) -> list[list[Any]]:
            values = iter(measure(self._arrays(examples, tokenizer)))
            return [list(islice(values, self.loss_terms(example))) for example in examples]

        windows = [example for row in rows for example in row]
        shared = self.shared_length(windows) if shares_prefix and windows else 0
        answers = iter(run_in_batches(windows, _PREDICTION_TOKENS, run, shared))
        return [[value for window in islice(answers, len(row)) for value in window] for row in rows]


def labelled_arrays(examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Arrays:
    """The inputs, with the `positions` in the flattened batch that have a label, and `targets`."""
    labels = pad_array([example["labels"] for example in examples], IGNORED).flatten()
    # The positions are found on the CPU, because a boolean index would force a GPU sync.
    positions = np.flatnonzero(labels != IGNORED)
    scored = {"positions": positions, "targets": labels[positions]}
    return input_arrays(examples, tokenizer) | scored


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def model_inputs(batch: Mapping[str, T]) -> dict[str, T]:
    return {name: batch[name] for name in ("input_ids", "attention_mask")}
