"""The interface of a task: what the data steps, training and evaluation need to know about it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common.defaults import TrainingDefaults, default_max_length
from corpusmill.objectives.common.explaining import Field, plain_fields
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.overflow import Overflow
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.tokenizer.settings import Architecture
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.tokenizer.tokenized import check_tokenizer

Example = dict[str, Any]
"""One encoded row: `input_ids`, and whatever else the objective's `collate` reads."""
Answer = dict[str, Any]
"""A model's output for one row, as JSON: `prediction`, and extras such as `score`."""

IGNORED = -100
"""The label of a position that adds nothing to the loss."""
TEACHER_OUTPUTS = "_teacher"
"""The column in which `encode` finds what `teacher_outputs` gave, under distillation."""
CALIBRATION = "calibration"
"""The key in a loaded export's task config of what it learnt from the validation rows."""
PROBABILITIES = "probabilities"
"""The key in a task config that asks for every class's probability in each answer."""
CONVENTIONS = "conventions"
"""The key of an `EmbeddingConfig`, in a task config and in the base's config for `infer_config`."""


class Objective(ABC):
    """Everything that is particular to one task.

    `task_config` is what `infer_config` found in the data. It ships with the model, so that the
    objective is the same in training, evaluation and production. Its key "answering" holds the
    generation settings. Training never sees those, so changing one retrains nothing.
    """

    version: ClassVar[int]
    roles: ClassVar[Roles]
    inputs: ClassVar[tuple[str, ...]]
    """The roles (columns) that a model is given. Rows with equal inputs count as overlap."""
    split_by: ClassVar[tuple[str, ...]] = ()
    """The roles that decide a row's hold-out split, if not its inputs."""
    architecture: ClassVar[Architecture] = "encoder"
    """The kind of model that it trains, which decides a tokenizer's special tokens."""
    metrics: ClassVar[tuple[str, ...]]
    lower_is_better: ClassVar[frozenset[str]] = frozenset()
    settings: ClassVar[frozenset[str]] = frozenset()
    """The task-specific recipe keys that this task accepts, such as `train.merge`."""
    answers_in_text: ClassVar[bool] = False
    """Whether a prediction is target-side text, on which the transforms are undone."""
    defaults: ClassVar[TrainingDefaults]
    default_hard_negatives: ClassVar[int] = 0
    """For a task that lists `train.hard_negatives` in `settings`."""
    required_tokens: ClassVar[tuple[str, ...]] = ()
    """The special tokens, such as "mask", of a task that also needs a tokenizer with offsets."""
    can_lose_text: ClassVar[bool] = True
    """Whether `max_length` can cut or drop anything, which `find_overflow` then reports."""
    drops_long_targets: ClassVar[bool] = False
    """Whether `encode` leaves out a row whose `target` column exceeds `max_length`."""
    reads_conventions: ClassVar[bool] = False
    """Whether a base's sentence-transformers files count as part of it."""
    calibration_version: ClassVar[int | None] = None
    """Set by a task that has `fit_calibration`. Raising it fits again, and retrains nothing."""

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        self.task_config = task_config

    # Rows

    def input_of(self, text: str) -> dict[str, Any]:
        """The input row for a bare text that is passed to `predict`."""
        return {self.inputs[0]: text}

    @classmethod
    def inputs_in(cls, rows: pa.Table) -> list[str]:
        return [role for role in cls.inputs if role in rows.column_names]

    @classmethod
    def input_key(cls, rows: pa.Table) -> pa.Table:
        """The columns that make two rows the same input. They never hold the answer."""
        return rows.select(cls.inputs_in(rows))

    @classmethod
    def former_keys(cls, rows: pa.Table, trained_with: Sequence[str]) -> list[pa.Table]:
        """What else a model may know these rows by, if its inputs had the roles `trained_with`."""
        return [rows.select(cls.inputs_in(rows))]

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        """JSON for the constructor. Raises InputError if the data does not suit the task."""
        return {}

    @classmethod
    def cuts_long_rows(cls) -> bool:
        """False for a task that splits long rows into windows or blocks instead."""
        return not cls.settings & {"model.stride", "train.merge"}

    @classmethod
    def default_max_length(cls, tokenizer: hf.Tokenizer, config: hf.Config) -> int:
        in_windows = cls.architecture == "encoder" and not cls.cuts_long_rows()
        return default_max_length(tokenizer, config, in_windows=in_windows)

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        """Targets of at most `longest` tokens need not be measured for `longest_target`."""
        columns = [rows[role] for role in cls.inputs_in(rows)]
        is_text = 0 < len(columns) <= 2 and all(pa.types.is_string(each.type) for each in columns)
        if is_text and cls.cuts_long_rows():
            return Overflow(counter.too_long(columns, max_length))
        return Overflow()

    # Training

    @classmethod
    def check_model_type(cls, model_type: str) -> None:
        """Raise InputError for a model that transformers would load but that cannot learn this."""

    @abstractmethod
    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        """The models to load, by the export's sub-folder; a single one is named "".

        Of several, the last is also saved at the top of the export, so that it can be a base.
        """

    def assemble(self, models: Mapping[str, hf.Model], tokenizer: hf.Tokenizer) -> hf.Model:
        """The module that `loss` and `predict` are given."""
        if self.required_tokens:
            check_tokenizer(tokenizer, *self.required_tokens)
        return models[""]

    def default_batch_size(self, mean_length: float) -> int:
        return self.defaults.batch_size(mean_length)

    def default_epochs(self, steps_per_epoch: int) -> float:
        return self.defaults.epochs(steps_per_epoch)

    def default_label_smoothing(self) -> float:
        return 0.0

    def label_smoothing(self, asked: float | None) -> float:
        return self.default_label_smoothing() if asked is None else asked

    def default_learning_rate(self, config: hf.Config) -> float:
        """The rate for full fine-tuning of a pretrained model with this configuration."""
        return self.defaults.rate_for_width(config.get_text_config().hidden_size)

    @abstractmethod
    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        """Any number of examples: long rows may be cut into windows, and short ones merged."""

    def corrupt(
        self, examples: list[Example], tokenizer: hf.Tokenizer, random: np.random.Generator
    ) -> list[Example]:
        """Add the task's own noise, such as masks. It is drawn anew in every epoch."""
        return examples

    def length(self, example: Example) -> int:
        """The number of tokens that an example adds to a batch."""
        return len(example["input_ids"])

    def shared_length(self, examples: Sequence[Example]) -> int:
        """How many tokens at the start of all these examples can be computed once."""
        return 0

    def shares_prefixes(self, model: Module) -> bool:
        """Whether this model, as it is set up, does compute those tokens once."""
        return False

    def loss_terms(self, example: Example) -> int:
        """How many terms an example adds to the sum that `loss` returns."""
        return 1

    @abstractmethod
    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors: ...

    @abstractmethod
    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        """The sum, not the mean, so that a batch can be split without changing its gradient."""

    def rounding_factor(self, examples: Sequence[Example]) -> float:
        """How many times as much rounding can change their loss as it can a mean over tokens."""
        return 1.0

    def init_head(
        self, model: hf.Model, tokenizer: hf.Tokenizer, examples: Callable[[], list[Example]]
    ) -> None:
        """Initialise the head. `examples` returns none if its weights will come from elsewhere."""

    def teacher_outputs(
        self, teacher: hf.Model, tokenizer: hf.Tokenizer, rows: pa.Table, max_length: int
    ) -> np.ndarray:
        """A vector for each row. Needed only by a task that lists `model.teacher` in `settings`."""
        raise NotImplementedError

    def extreme_rows(self, shards: Iterable[pa.Table]) -> Iterable[pa.Table]:
        """The training rows that `prepare_export` must see, and that a sample could miss."""
        return ()

    def prepare_export(self, model: hf.Model, examples: Sequence[Example], max_length: int) -> None:
        """Make the last changes to a model before it is saved, given some training examples."""

    def write_files(
        self, export: Path, base: Path | None, config: hf.Config, max_length: int
    ) -> None:
        """Add to an export the files that other libraries need beside those of transformers."""

    # Calibration: what is chosen on the validation rows once the weights are final

    def calibration_outputs(self, bundle: ModelBundle, rows: pa.Table) -> Sequence[Any]:
        """For each row, what `fit_calibration` needs of the model, such as its logits.

        The rows have their references, and have been through the transforms. They come in chunks,
        and the outputs of up to 5,000 rows are held in memory.
        """
        raise NotImplementedError

    def fit_calibration(self, cases: Sequence[Case]) -> dict[str, Any] | None:
        """JSON that ships with the model, such as a threshold. None if the cases say too little.

        A case's `prediction` is its row's calibration output. There is at least one case, and none
        has an input of the training or test rows. In every runtime, `predict` finds the result in
        `task_config[CALIBRATION]`. That key is missing for an older export and an untuned base.
        """
        raise NotImplementedError

    # Prediction and scoring

    @abstractmethod
    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]: ...

    def gives_probabilities(self) -> bool:
        """Whether `predict` follows `PROBABILITIES`."""
        return False

    def with_offsets(self, answer: Answer, given: Mapping[str, Any]) -> Answer:
        """Add to an answer its place in `given`, the input as it was before the transforms."""
        return answer

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        """Like `predict`, but for test rows, which have their references too."""
        return self.predict(bundle, rows.select(self.inputs_in(rows)))

    @abstractmethod
    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """What to score in raw test rows: the position of a row, and its reference as JSON."""

    def check_references(self, corpus: str, rows: pa.Table) -> None:
        """Raise InputError if a corpus's test rows cannot be scored. It runs before training."""

    def reported_metrics(self) -> tuple[str, ...]:
        """Those of `metrics` that apply to this data, the main one first."""
        return self.metrics

    def deciding_metric(self, cases: Sequence[Case]) -> str:
        """The metric by which models are compared on these cases, unless the recipe names one."""
        return self.reported_metrics()[0]

    def corpus_metric(self, metric: str, cases: Sequence[Case]) -> str | None:
        """A further metric that guards one corpus, if `metric` cannot see a loss on its cases."""
        return None

    @abstractmethod
    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        """Must not import torch: the promotion gate runs where there is no model."""

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer | None:
        """The cases as a baseline would answer them, such as the most frequent class."""
        return None

    def signatures(self, cases: Sequence[Case]) -> dict[str, str]:
        """By metric, the settings that someone needs to reproduce its score."""
        return {}

    def precision_curves(self, cases: Sequence[Case]) -> dict[str, Any] | None:
        """For the evaluation page, as JSON: how precise the most confident answers are."""
        return None

    # The worst predictions

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        """Which predictions are no mistakes. By default, those that equal a reference."""
        return [
            predicted == wanted or (isinstance(wanted, list) and predicted in wanted)
            for predicted, wanted, _ in cases
        ]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        """How bad each prediction is, so that a report can list the worst first."""
        metric = self.reported_metrics()[0]
        score, sign = self.scorer(metric, cases), 1 if metric in self.lower_is_better else -1
        return [sign * score(np.array([position])) for position in range(len(cases))]

    def order_of_errors(self) -> str:
        """A sentence that tells a reader how `error_scores` ranks."""
        metric = self.reported_metrics()[0]
        worst = "highest" if metric in self.lower_is_better else "lowest"
        return f"The rows with the {worst} {metric} come first."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        """What a report shows of one mistake. `given` is its raw input, by role."""
        return [*plain_fields(given, case), self.score_field(self.reported_metrics()[0], case)]

    def score_field(self, metric: str, case: Case) -> Field:
        return Field(metric, self.scorer(metric, [case])(np.array([0])))

    # Classes, for the tasks that have them

    def classes(self) -> list[str]:
        """The classes or entity types that the model can predict."""
        return []

    def trained_classes(self) -> list[str] | None:
        """Those of `classes` that had training rows; None if the export does not record them."""
        return None

    def rename_class(self, name: str) -> str | None:
        """This model's name for an older model's class; None if the recipe drops the class."""
        return name

    def rename_prediction(self, prediction: Any) -> Any:
        """An older model's prediction, with its classes renamed as by `rename_class`."""
        return prediction

    def is_comparable(self, older: "Objective") -> bool:
        """Whether an older model answers with the same kind of label, so that it can be scored."""
        return older.reported_metrics() == self.reported_metrics()

    def as_rival(self, older: "Objective") -> "Objective":
        """An older model's objective, set to answer in the form that this one scores."""
        return older

    def lost_classes(self, older: "Objective") -> list[str]:
        """The classes that only the older model learnt, except those that the recipe drops."""
        ours, theirs = self.trained_classes(), older.trained_classes()
        if ours is None or theirs is None:
            ours, theirs = self.classes(), older.classes()
        kept = {None, *map(self.rename_class, ours)}
        return [name for name in theirs if self.rename_class(name) not in kept]

    def class_scores(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        """A row for each class, as `class_metrics.class_row` makes it."""
        return []

    def confusions(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        """How often each (gold, predicted) pair of classes occurs."""
        return Counter()

    def confused_pairs(self, cases: Sequence[Case]) -> Counter[tuple[str, str]]:
        """How often a gold class was missed and another was predicted in its place."""
        pairs = self.confusions(cases).items()
        return Counter({(gold, other): count for (gold, other), count in pairs if gold != other})
