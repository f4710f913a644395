"""What the data steps, the trainer and the evaluator need to know about a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from corpusmill.roles import Roles

if TYPE_CHECKING:
    import torch

    from corpusmill.languages import Languages
    from corpusmill.objectives.labels import SeenLabel
    from corpusmill.recipe import Recipe

Example = dict[str, Any]
"""One encoded row: `input_ids`, and whatever else the objective's `collate` reads."""
Scorer = Callable[[np.ndarray], float]
"""A metric over the cases at the given positions, which may repeat, as in a bootstrap."""


class TaskColumns:
    """The data side of a task."""

    roles: ClassVar[Roles]
    inputs: ClassVar[tuple[str, ...]]
    """The roles that a model is given. Rows with equal inputs overlap."""
    split_by: ClassVar[tuple[str, ...]] = ()
    """The roles that decide a row's hold-out split, if not its inputs."""

    @classmethod
    def inputs_in(cls, rows: pa.Table) -> list[str]:
        return [role for role in cls.inputs if role in rows.column_names]


class Objective(TaskColumns, ABC):
    """A task that can be trained and scored.

    `facts` is what `learn_facts` found in the data. It ships with the model, so an objective is
    the same in training, in evaluation and in production.
    """

    version: ClassVar[int]
    metrics: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[frozenset[str]] = frozenset()
    auto_class: ClassVar[str]
    """The name of the transformers class that loads a model with this task's head."""
    peft_task: ClassVar[str]
    answers_in_text: ClassVar[bool] = False
    """Whether a prediction is target-side text, on which the transforms are undone."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self.facts = facts

    @classmethod
    def learn_facts(
        cls, recipe: Recipe, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        """JSON for the constructor. Raises InputError if the data does not suit the task."""
        return {}

    def reported_metrics(self) -> tuple[str, ...]:
        """Those of `metrics` that apply to this data, the most telling first."""
        return self.metrics

    def model_options(self) -> dict[str, Any]:
        """Overrides for the model's configuration, such as the size of its head."""
        return {}

    @abstractmethod
    def default_epochs(self, steps_per_epoch: int) -> float: ...

    @abstractmethod
    def default_learning_rate(self, config: Any) -> float:
        """The rate for tuning all weights of a trained model with this configuration."""

    @abstractmethod
    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]: ...

    def length(self, example: Example) -> int:
        """The tokens that an example costs in a batch."""
        return len(example["input_ids"])

    def loss_terms(self, example: Example) -> int:
        """How many terms an example adds to the sum that `loss` returns."""
        return 1

    @abstractmethod
    def collate(self, examples: Sequence[Example], tokenizer: Any) -> dict[str, torch.Tensor]: ...

    @abstractmethod
    def loss(self, model: Any, batch: dict[str, torch.Tensor], smoothing: float) -> torch.Tensor:
        """The sum, not the mean, so that a batch can be split without changing its gradient."""

    def prepare_export(self, model: Any, examples: Sequence[Example], max_length: int) -> None:
        """Last changes to a model before it is saved, given a sample of its training data."""

    @abstractmethod
    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        """For each row, JSON with at least `prediction`."""

    @abstractmethod
    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """What to score in raw test rows: the position of a row, and its reference as JSON."""

    @abstractmethod
    def scorer(self, metric: str, predictions: Sequence[Any], references: Sequence[Any]) -> Scorer:
        """Must not import torch: the promotion gate runs where there is no model."""


def pad(sequences: Sequence[Sequence[int]], filler: int) -> torch.Tensor:
    """Sequences as one tensor, padded on the right."""
    import torch

    padded = np.full((len(sequences), max(map(len, sequences))), filler, dtype=np.int64)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(padded)


def pad_inputs(examples: Sequence[Example], tokenizer: Any) -> dict[str, torch.Tensor]:
    ids = [example["input_ids"] for example in examples]
    batch = {
        "input_ids": pad(ids, tokenizer.pad_token_id),
        # From the lengths, not the ids: the pad token may also be the end token.
        "attention_mask": pad([[1] * len(sequence) for sequence in ids], 0),
    }
    if "token_type_ids" in examples[0]:
        batch["token_type_ids"] = pad([example["token_type_ids"] for example in examples], 0)
    return batch


def answer_by_length(
    examples: Sequence[Example], budget: int, answer: Callable[[list[Example]], Sequence[Any]]
) -> list[Any]:
    """`answer` for each example, in order, run on batches of like length within a token budget."""
    order = sorted(range(len(examples)), key=lambda i: -len(examples[i]["input_ids"]))
    answers: list[Any] = [None] * len(examples)
    start = 0
    while start < len(order):
        size = max(1, budget // max(8, len(examples[order[start]]["input_ids"])))
        batch = order[start : start + size]
        for position, value in zip(batch, answer([examples[i] for i in batch]), strict=True):
            answers[position] = value
        start += size
    return answers
