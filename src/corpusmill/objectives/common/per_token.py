"""What the tasks share whose examples have `labels`: one for each token, most of them IGNORED."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from corpusmill.objectives.common.base import (
    IGNORED,
    Example,
    Objective,
    answer_by_length,
    pad,
    pad_inputs,
)

if TYPE_CHECKING:
    import torch

    Batch = dict[str, torch.Tensor]

_READING_TOKENS = 2048


class PerToken(Objective):
    @abstractmethod
    def logits(self, model: Any, batch: Batch) -> torch.Tensor:
        """A row for each of the batch's `positions`."""

    def loss_terms(self, example: Example) -> int:
        return int(np.count_nonzero(example["labels"] != IGNORED))

    def collate(self, examples: Sequence[Example], tokenizer: Any) -> Batch:
        labels = pad([example["labels"] for example in examples], IGNORED).flatten()
        # Found here, on the CPU: a boolean index would make a GPU wait for its own result.
        positions = (labels != IGNORED).nonzero().flatten()
        scored = {"positions": positions, "targets": labels[positions]}
        return pad_inputs(examples, tokenizer) | scored

    def loss(self, model: Any, batch: Batch, smoothing: float) -> torch.Tensor:
        from torch.nn import functional

        logits = self.logits(model, batch).float()
        return functional.cross_entropy(
            logits, batch["targets"], reduction="sum", label_smoothing=smoothing
        )

    def read(
        self,
        model: Any,
        tokenizer: Any,
        rows: Sequence[Sequence[Example]],
        measure: Callable[[Batch], Sequence[Any]],
    ) -> list[list[Any]]:
        """For each row's windows, what `measure` gives at their labelled positions, in order."""
        device = next(model.parameters()).device

        def answer(examples: list[Example]) -> list[list[Any]]:
            batch = {k: v.to(device) for k, v in self.collate(examples, tokenizer).items()}
            values = iter(measure(batch))
            return [list(islice(values, self.loss_terms(example))) for example in examples]

        windows = [example for row in rows for example in row]
        answers = iter(answer_by_length(windows, _READING_TOKENS, answer))
        return [[value for part in islice(answers, len(row)) for value in part] for row in rows]


def model_inputs(batch: Batch) -> Batch:
    return {name: batch[name] for name in ("input_ids", "attention_mask")}
