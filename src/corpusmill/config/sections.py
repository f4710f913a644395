"""The sections of a recipe that no other package owns."""

import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from corpusmill.config.class_names import map_conflicts
from corpusmill.config.settings import Settings, UnitFraction, recipe_folder
from corpusmill.utils.urls import is_url

SPLITS = ("train", "valid", "test")
# The default test fraction for a corpus with fewer than this many distinct inputs. It falls in
# steps, so that appending rows rarely changes it and cached shards stay valid.
TEST_FRACTIONS = {1_000: 0.2, 2_000: 0.15, 5_000: 0.1, 10_000: 0.07}
SMALLEST_TEST_FRACTION = 0.05


Name = Annotated[str, Field(coerce_numbers_to_str=True)]
"""YAML reads a name such as 2024 as a number."""
_ClassName = Annotated[Name, StringConstraints(strip_whitespace=True, min_length=1)]


class Holdout(Settings):
    """Rows held out from a corpus's `train` files when it has no `valid` or `test` files."""

    valid: UnitFraction = 0.05
    """The fraction held out for validation."""
    test: UnitFraction | None = None
    """The fraction held out for testing. By default 0.2, falling to 0.05 for larger corpora."""
    max_rows: int = Field(default=2000, ge=1)
    """Maximum number of rows held out per corpus and split. The rest are used for training."""
    group_by: str | None = None
    """Rows with the same value in this role or column stay in one split. By default, the input."""
    by_time: str | None = Field(default=None, min_length=1)
    """A column of dates. The newest rows are then the test split, and those before them valid."""

    @model_validator(mode="after")
    def _leaves_rows(self) -> Self:
        test = max(TEST_FRACTIONS.values()) if self.test is None else self.test
        if self.valid + test >= 1:
            raise ValueError(f"`valid` and `test` ({test}) must add up to less than 1.")
        return self


class Labels(Settings):
    """How to read the `label` role."""

    kind: Literal["single", "multi", "regression"] | None = None
    """One label per row, several, or a number. By default, inferred if the data is unambiguous."""
    separator: str | None = Field(default=None, min_length=1)
    """The separator between the labels of one row. With `kind: multi`, a comma by default."""
    names: list[Name] | None = Field(default=None, min_length=1)
    """The class names in id order. Labels in the data may then be these names or their ids."""
    map: dict[_ClassName, _ClassName | None] | None = None
    """Renames classes or entity types. The same new name merges classes, and null drops one."""

    @model_validator(mode="after")
    def _map_has_no_chain(self) -> Self:
        if conflict := next(map_conflicts(self.map or {}, self.names or ()), None):
            raise ValueError(f"In `map`, {conflict}")
        return self


class Checks(Settings):
    """Data quality limits. Exceeding one stops the run before training; null turns it off."""

    max_unknown: UnitFraction | None = 0.05
    """Maximum fraction of a corpus's tokens that are unknown, and of its targets that the
    tokenizer cannot write."""
    max_dropped: UnitFraction | None = 0.5
    """Maximum fraction of a corpus's training rows that may be dropped."""
    max_shrink: UnitFraction | None = 0.5
    """Maximum fraction of the champion's training rows that a corpus may have lost since."""
    alignment: bool = True
    """Stop if line-aligned files appear to be misaligned. With `false`, only warn."""
    remove_overlap: bool | Literal["near"] = True
    """Remove training rows whose input also occurs in `valid` or `test`, or is `near` one there."""

    @field_validator("remove_overlap", mode="wrap")
    @classmethod
    def _one_error(cls, value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError("Write true, false or near.") from None


class Abstain(Settings):
    """Flag the answers that are too uncertain, by a threshold that is chosen on `valid`."""

    precision: float = Field(gt=0, lt=1)
    """The fraction of the answers that are given that must be right."""


class Evaluate(Settings):
    """How a model is scored."""

    metric: str | None = None
    """The metric that decides promotion. By default, the task's first metric."""
    beams: int | None = Field(default=None, ge=1, le=64)
    """The beam size; 1 is greedy decoding. By default, the base model's own setting."""
    max_new_tokens: int | None = Field(default=None, ge=1)
    """Maximum tokens to generate. By default, 1.5 times the longest training target, plus 8."""
    answer_pattern: str | None = Field(default=None, min_length=1)
    """For causal-lm: a regular expression whose last match, or its first group, is the answer."""
    abstain: Abstain | None = None
    """For text-classification: when the model should not answer."""
    metrics: list[str] | None = None
    """More metrics, as `module:function`. Each is given the predictions and the references."""

    @property
    def custom_metrics(self) -> dict[str, str]:
        """The entries of `metrics` by name, which is that of the function."""
        return {target.partition(":")[2]: target for target in self.metrics or ()}

    @field_validator("metric")
    @classmethod
    def _without_module(cls, metric: str | None) -> str | None:
        return metric and metric.rpartition(":")[2]

    @field_validator("metrics")
    @classmethod
    def _name_functions(cls, targets: list[str] | None) -> list[str] | None:
        for target in targets or ():
            if not re.fullmatch(r"[\w.]+:\w+", target):
                raise ValueError(f"Write '{target}' as module:function, such as my_metrics:cost.")
        if len({target.partition(":")[2] for target in targets or ()}) < len(targets or ()):
            raise ValueError("A metric is named after its function, so their names must differ.")
        return targets

    @field_validator("answer_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"This is not a regular expression: {error}.") from None
        return pattern


class Promote(Settings):
    """The conditions under which a new model version gets the alias and goes live."""

    alias: str = Field(default="champion", pattern=r"^[A-Za-z0-9_-]+$")
    """The MLflow alias that marks the live version."""
    min: float | None = None
    """The minimum score required; the maximum for a metric where lower is better, such as rmse."""
    min_gain: float = Field(default=0, allow_inf_nan=False)
    """The gain over its rival that the model must exceed. Below 0, that much loss is allowed."""
    confidence: float = Field(default=0.95, ge=0.5, lt=1)
    """The fraction of paired bootstrap samples that must show that gain."""
    max_corpus_drop: float | None = Field(default=None, ge=0)
    """Maximum drop below the rival's score on any one corpus. By default, 10% of that score."""
    beat_baseline: bool | None = None
    """The model must also beat the baseline, such as TF-IDF with a linear model."""
    must_pass: str | None = Field(default=None, min_length=1)
    """A file of inputs and answers that must all be right. They are never trained on."""
    min_class_recall: UnitFraction | None = None
    """The lowest recall allowed for any class that has enough test rows."""

    @field_validator("must_pass")
    @classmethod
    def _beside_the_recipe(cls, file: str | None, info: ValidationInfo) -> str | None:
        if file is None or is_url(file):
            return file
        return str(recipe_folder(info) / Path(file).expanduser())

    @field_validator("alias")
    @classmethod
    def _not_reserved(cls, alias: str) -> str:
        if alias.lower() == "latest" or (alias[0] in "vV" and alias[1:].isdigit()):
            raise ValueError("MLflow reserves this alias. Choose another, such as champion.")
        return alias
