"""The recipe as a whole, and the rules that span its sections."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from corpusmill.config.exporting import Export, FormatName
from corpusmill.config.generating import Generate
from corpusmill.config.sections import Checks, Evaluate, Holdout, Labels, Name, Promote
from corpusmill.config.settings import Settings
from corpusmill.config.training import Model, Train
from corpusmill.objectives import OBJECTIVES, Objective
from corpusmill.objectives.common.in_batch import InBatchObjective
from corpusmill.recipe.corpus import Corpus, Transforms
from corpusmill.recipe.format_rules import format_errors
from corpusmill.recipe.gate_rules import gate_errors
from corpusmill.recipe.generate_rules import generate_errors
from corpusmill.recipe.preference_rules import preference_errors
from corpusmill.recipe.schedule import Schedule
from corpusmill.tokenizer.settings import TokenizerSettings
from corpusmill.transforms.base import parse_transform
from corpusmill.transforms.pipe import Pipe
from corpusmill.transforms.similarity import Similarity
from corpusmill.utils.errors import suggest
from corpusmill.vocab import Vocab, VocabSettings

# Only the tasks that list these in `Objective.settings` accept them.
_TASK_SETTINGS = (
    *("model.stride", "model.teacher", "model.prompts", "model.template_arguments"),
    *("train.merge", "evaluate.beams", "evaluate.max_new_tokens", "evaluate.answer_pattern"),
    *("train.class_weights", "train.hard_negatives", "train.beta", "evaluate.abstain"),
)


class Recipe(Settings):
    """Everything about a run. `name`, `task`, `data` and `model` are enough."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]*$", max_length=100)
    """The name of the MLflow experiment and of the registered model."""
    task: str
    """What the model learns, such as text-classification or seq2seq."""
    seed: int = Field(default=42, ge=0, lt=2**32)
    """The seed for new weights, shuffling and noise. The hold-out split does not depend on it."""
    data: dict[Name, Corpus] = Field(min_length=1, max_length=1000)
    """The corpora, by name."""
    holdout: Holdout | Literal[False] = Field(default_factory=Holdout)
    """Rows held out from `train` where a corpus has no `valid` or `test`; `false` for none."""
    labels: Labels = Field(default_factory=Labels)
    """How to read labels."""
    transforms: Transforms = Field(default=[])
    """Transforms for every corpus, in the order that they run."""
    checks: Checks = Field(default_factory=Checks)
    """Data quality limits that stop a run before training."""
    vocab: VocabSettings = Field(default_factory=VocabSettings)
    """The word vocabulary, used by noise transforms and by `tokenizer.type: word`."""
    tokenizer: TokenizerSettings = Field(default_factory=TokenizerSettings)
    """Whether to keep, extend or replace the model's tokenizer, and how to train a new one."""
    model: Model | None = None
    """The model to start from; a plain name means `base`. Without it, no model is trained."""
    train: Train | Literal[False] = Field(default_factory=Train)
    """How to train; `false` scores the base model without training it."""
    evaluate: Evaluate = Field(default_factory=Evaluate)
    """How the model is scored."""
    promote: Promote = Field(default_factory=Promote)
    """The conditions under which the new model goes live."""
    export: Export | None = Field(default=None, title="Export")
    """Faster formats of the model, beside torch; a plain name means `formats`."""
    schedule: Schedule | None = None
    """When the deployed recipe runs; a plain string means `cron` or `interval`."""

    @property
    def objective(self) -> type[Objective]:
        return OBJECTIVES.find(self.task)

    @property
    def formats(self) -> list[FormatName]:
        """The formats that the model is converted to."""
        return self.export.formats if self.export and self.model else []

    @property
    def generated(self) -> dict[str, Generate]:
        """The `generate` section of each corpus that has one."""
        return {name: corpus.generate for name, corpus in self.data.items() if corpus.generate}

    @property
    def hard_negatives(self) -> int:
        """How many negatives are mined for each training row."""
        if not self.train or "train.hard_negatives" not in self.objective.settings:
            return 0
        default = self.objective.default_hard_negatives if self.model else 0
        return default if self.train.hard_negatives is None else self.train.hard_negatives

    @property
    def mines_with_base(self) -> bool:
        """Whether negatives are searched for with the base model, and not with BM25."""
        return self.task == "embedding" and bool(self.model and self.model.base)

    @property
    def needs_reference(self) -> bool:
        """Whether training compares the model with the one that it starts from, as DPO does."""
        return bool(self.model and self.train) and self.objective.roles.are_for_preference

    def pipe(self, corpus: str, vocab: Vocab | None = None) -> Pipe:
        """A corpus's own transforms, followed by the recipe's top-level ones."""
        entries = [*self.data[corpus].transforms, *self.transforms]
        return Pipe([parse_transform(entry, Path()) for entry in entries], corpus, vocab)

    def pass_models(self) -> Iterator[tuple[str, str]]:
        """The recipe key and the name of each model that a corpus pass runs."""
        for name, generate in self.generated.items():
            yield f"data.{name}.generate.model", generate.model
        for corpus in self.data:
            if model := self.similarity_model(corpus):
                yield "similarity.model", model

    def similarity_model(self, corpus: str) -> str | None:
        """The encoder that scores a corpus's training pairs, if it has both."""
        transforms = self.pipe(corpus).transforms if self.data[corpus].train else ()
        return next((each.model for each in transforms if isinstance(each, Similarity)), None)

    def has_split(self, split: str) -> bool:
        return any(split in corpus.splits for corpus in self.data.values())

    def held_out_fractions(self, corpus: str) -> dict[str, float | None]:
        """The fraction of `train` to hold out for each missing split. None means the default."""
        given = self.data[corpus].splits
        if not self.holdout or "train" not in given or corpus in self.generated:
            return {}
        sizes = {"valid": self.holdout.valid, "test": self.holdout.test}
        return {split: size for split, size in sizes.items() if size != 0 and split not in given}

    @field_validator("holdout", "train", mode="before")
    @classmethod
    def _section_or_false(cls, value: Any, info: ValidationInfo) -> Any:
        """Validate here, or pydantic would report each error once per member of the union."""
        if value is False:
            return False
        section = Holdout if info.field_name == "holdout" else Train
        return section.model_validate({} if value is None or value is True else value)

    @field_validator("task")
    @classmethod
    def _known_task(cls, task: str) -> str:
        OBJECTIVES.find(task)
        return task

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        errors = dict.fromkeys([*self._data_errors(), *self._model_errors()])
        if errors:
            raise ValueError("\n".join(errors))
        return self

    def _data_errors(self) -> Iterator[str]:
        allowed = self.objective.roles.allowed
        for name, corpus in self.data.items():
            for options in (corpus, *corpus.splits.values()):
                for role in options.columns or ():
                    if role not in (*self.objective.roles.in_files, "id"):
                        yield (
                            f"data.{name}.columns: {self.task} has no role '{role}'. "
                            + suggest(role, self.objective.roles.in_files)
                        )
            yield from (f"transforms: {error}" for error in self.pipe(name).errors(allowed))
            if corpus.generate:
                own_alias = f"{self.name}@{self.promote.alias}"
                errors = generate_errors(corpus, self.objective, self.pipe(name).names, own_alias)
                yield from (f"data.{name}.generate: {error}" for error in errors)
        if self.labels.map and not {"label", "tags"} & set(allowed):
            yield f"labels.map: {self.task} has no classes. Remove this key."
        if not self.has_split("train") and (self.train or not self.model):
            yield "data: No corpus has `train` files. Add some, or set `train: false`."

    def _model_errors(self) -> Iterator[str]:
        if self.model is None:
            return
        task = self.objective
        metrics = [*task.metrics, *self.evaluate.custom_metrics]
        if self.evaluate.metric not in (None, *metrics):
            yield (
                f"evaluate.metric: {self.task} has no metric '{self.evaluate.metric}'. "
                + suggest(str(self.evaluate.metric), metrics)
            )
        yield from gate_errors(self.task, task, self.evaluate, self.promote)
        holds_out = any("test" in self.held_out_fractions(name) for name in self.data)
        has_test_rows = holds_out or self.has_split("test")
        yield from format_errors(self.task, task, self.formats, has_test_rows=has_test_rows)
        for dotted in _TASK_SETTINGS:
            section, name = dotted.split(".")
            value = getattr(getattr(self, section), name, None)
            if value is not None and dotted not in task.settings:
                yield f"{dotted}: {self.task} does not take this key. Remove it."
        if self.train and self.train.fsdp and self.model.quantize:
            yield (
                "train.fsdp: FSDP does not support 4-bit quantization. "
                "Remove `train.fsdp` or `model.quantize`."
            )
        if self.train and issubclass(task, InBatchObjective):
            if self.train.fsdp:
                yield (
                    f"train.fsdp: {self.task} does not support FSDP. Remove it: several GPUs train "
                    "without it, and `model.lora` makes a large model fit."
                )
            if self.train.batch_size == 1:
                yield "train.batch_size: Negatives come from the other rows of a batch. Raise it."
        if self.train and self.needs_reference:
            pipes = {name: self.pipe(name) for name, corpus in self.data.items() if corpus.train}
            yield from preference_errors(self.model, self.train, pipes)
        if self.model.config and self.tokenizer.mode != "replace":
            yield "tokenizer.mode: A model from `config` has no tokenizer yet. Use `replace`."
        by_word = self.tokenizer.mode == "replace" and self.tokenizer.type == "word"
        if not by_word and any(self.pipe(name).splits_words for name in self.data):
            yield (
                "tokenizer: A transform already produces subwords, which must not be split again. "
                "Use `tokenizer: {mode: replace, type: word}`, or remove that transform."
            )
