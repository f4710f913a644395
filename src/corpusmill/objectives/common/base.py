"""What the data steps, the trainer and the evaluator need to know about a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.tokenizer.settings import Architecture

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.labels import SeenLabel
    from corpusmill.objectives.common.sections import RecipeSections

Example = dict[str, Any]
"""One encoded row: `input_ids`, and whatever else the objective's `collate` reads."""
Scorer = Callable[[np.ndarray], float]
"""A metric over the cases at the given positions, which may repeat, as in a bootstrap."""

IGNORED = -100
"""The label of a position that adds nothing to the loss."""
CORPUS, LANGUAGE = "corpus", "language"
"""The measures with a case's corpus, and with its target language if the recipe gives one."""
TEACHER_OUTPUTS = "_teacher"
"""The column in which `encode` finds what `teacher_outputs` gave, under distillation."""


class Case(NamedTuple):
    """One answer of a model, beside what it should have been. All three are JSON."""

    prediction: Any
    reference: Any
    measures: Mapping[str, Any]
    """What else `evaluate` gave, such as the confidence or the loss on the reference."""


class TrivialAnswer(NamedTuple):
    """What can be answered without learning the task. A model must do better."""

    name: str
    cases: list[Case]


class FloorData(NamedTuple):
    """What a trivial answer may be made from, besides the test cases."""

    inputs: Sequence[Mapping[str, Any]]
    """The input of each case, by role."""
    token_counts: Callable[[], np.ndarray]
    """How often each of the tokenizer's ids is a training target. It loads the tokenizer."""


class ModelSpec(NamedTuple):
    """One transformers model of those that a task trains; nearly all tasks have one."""

    auto_class: str
    """The name of the transformers class that loads it."""
    peft_task: str | None
    options: Mapping[str, Any]
    """Overrides for its configuration, such as the size of its head."""


class Objective(ABC):
    """All that is particular to one task.

    `task_config` is what `infer_config` found in the data. It ships with the model, so an
    objective is
    the same in training, in evaluation and in production. The settings of `evaluate` that shape
    an answer stand under "answering"; training never sees them, so changing one retrains nothing.
    """

    version: ClassVar[int]
    roles: ClassVar[Roles]
    inputs: ClassVar[tuple[str, ...]]
    """The roles that a model is given. Rows with equal inputs overlap."""
    split_by: ClassVar[tuple[str, ...]] = ()
    """The roles that decide a row's hold-out split, if not its inputs."""
    architecture: ClassVar[Architecture] = "encoder"
    """The kind of model that it trains, which decides how a tokenizer frames a text."""
    metrics: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[frozenset[str]] = frozenset()
    settings: ClassVar[frozenset[str]] = frozenset()
    """Those recipe keys, such as `train.merge`, that only some tasks take and this one does."""
    answers_in_text: ClassVar[bool] = False
    """Whether a prediction is target-side text, on which the transforms are undone."""

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        self.task_config = task_config

    @classmethod
    def input_of(cls, text: str) -> dict[str, Any]:
        """The roles that a bare text stands for, when a model is asked about it."""
        return {cls.inputs[0]: text}

    @classmethod
    def inputs_in(cls, rows: pa.Table) -> list[str]:
        return [role for role in cls.inputs if role in rows.column_names]

    @classmethod
    def input_key(cls, rows: pa.Table) -> pa.Table:
        """The columns that make two rows the same input. They never hold the answer."""
        return rows.select(cls.inputs_in(rows))

    @classmethod
    def cuts_long_rows(cls) -> bool:
        """False for a task that reads them in windows or blocks."""
        return not cls.settings & {"model.stride", "train.merge"}

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        """JSON for the constructor. Raises InputError if the data does not suit the task."""
        return {}

    def reported_metrics(self) -> tuple[str, ...]:
        """Those of `metrics` that apply to this data, the most telling first."""
        return self.metrics

    def deciding_metric(self, cases: Sequence[Case]) -> str:
        """The metric by which models are compared on these cases, unless the recipe names one."""
        return self.reported_metrics()[0]

    def classes(self) -> list[str]:
        """The classes or entity types that the model can answer with."""
        return []

    def trained_classes(self) -> list[str] | None:
        """Those of `classes` that had training rows; None if the export does not record them."""
        return None

    def rename_class(self, name: str) -> str | None:
        """The name that an older model's class has for this one; None if the recipe drops it."""
        return name

    def lost_classes(self, older: Objective) -> list[str]:
        """The classes that an older model learnt and this one did not, other than on purpose."""
        ours, theirs = self.trained_classes(), older.trained_classes()
        if ours is None or theirs is None:
            ours, theirs = self.classes(), older.classes()
        kept = {None, *map(self.rename_class, ours)}
        return [name for name in theirs if self.rename_class(name) not in kept]

    def rename_classes(self, prediction: Any) -> Any:
        """An older model's prediction, under the names that its classes have for this model."""
        return prediction

    @abstractmethod
    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        """The models to load, by the export's sub-folder; a single one is named "".

        Of several, the last also stands at the top of the export, where it can serve as a base.
        """

    def assemble(self, parts: Mapping[str, Any], tokenizer: Any) -> Any:
        """The module that `loss` and `predict` are given. A part may be wrapped by peft."""
        return parts[""]

    def default_batch_size(self, mean_length: float) -> int:
        """The mean number of examples in a batch."""
        return 32

    @abstractmethod
    def default_epochs(self, steps_per_epoch: int) -> float: ...

    @abstractmethod
    def default_learning_rate(self, config: Any) -> float:
        """The rate for tuning all weights of a trained model with this configuration."""

    @abstractmethod
    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        """Any number of examples: long rows may be cut into windows, and short ones merged."""

    def corrupt(
        self, examples: list[Example], tokenizer: Any, random: np.random.Generator
    ) -> list[Example]:
        """Examples with the task's own noise, such as masks. Drawn anew in every epoch."""
        return examples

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

    def start_head(self, model: Any, tokenizer: Any, examples: Callable[[], list[Example]]) -> None:
        """Ready a base's head for training. There are no examples where its weights are known."""

    def teacher_outputs(
        self, teacher: Any, tokenizer: Any, rows: pa.Table, max_length: int
    ) -> np.ndarray:
        """A vector for each row. Needed only by a task that lists `model.teacher` in `settings`."""
        raise NotImplementedError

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

    def evaluate(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        """As `predict`, for test rows, which have their references too."""
        return self.predict(
            model, tokenizer, rows.select(self.inputs_in(rows)), languages, max_length
        )

    @abstractmethod
    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """What to score in raw test rows: the position of a row, and its reference as JSON."""

    def check_references(self, corpus: str, rows: pa.Table) -> None:
        """Raise InputError if a corpus's test rows cannot be scored. It runs before training."""

    @abstractmethod
    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        """Must not import torch: the promotion gate runs where there is no model."""

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer | None:
        """The same cases as answered by, say, the most frequent class. None sets no floor."""
        return None

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        """For each case a number that is higher the worse the answer, to list the worst first."""
        metric = self.reported_metrics()[0]
        score, sign = self.scorer(metric, cases), 1 if metric in self.lower_is_better else -1
        return [sign * score(np.array([position])) for position in range(len(cases))]

    def class_scores(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        """A row for each class, as `class_metrics.class_row` makes it."""
        return []

    def confusions(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        """How often each (true, predicted) pair of classes occurs."""
        return Counter()

    def signatures(self, cases: Sequence[Case]) -> dict[str, str]:
        """By metric, the settings that someone needs to reproduce its score."""
        return {}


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


def inputs_for(model: Any, examples: Sequence[Example], tokenizer: Any) -> dict[str, torch.Tensor]:
    """`pad_inputs`, on the model's device."""
    return {name: ids.to(model.device) for name, ids in pad_inputs(examples, tokenizer).items()}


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
