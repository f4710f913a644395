"""The sections of a recipe that no other package owns."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import (
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from corpusmill.config.class_names import map_conflicts
from corpusmill.config.settings import Settings, UnitFraction

if TYPE_CHECKING:
    pass

SPLITS = ("train", "valid", "test")
# The default test fraction for fewer than so many distinct draws. It falls in steps, so that
# nearly every append leaves it, and with it the old shards, as they were.
TEST_FRACTIONS = {1_000: 0.2, 2_000: 0.15, 5_000: 0.1, 10_000: 0.07}
SMALLEST_TEST_FRACTION = 0.05


Name = Annotated[str, Field(coerce_numbers_to_str=True)]
"""YAML reads a name such as 2024 as a number."""
_ClassName = Annotated[Name, StringConstraints(strip_whitespace=True, min_length=1)]


class Holdout(Settings):
    """Rows taken from a corpus's `train` files for a split that it does not give."""

    valid: UnitFraction = 0.05
    """The fraction held out for validation."""
    test: UnitFraction | None = None
    """The fraction held out for scoring. By default 0.2, falling to 0.05 as a corpus grows."""
    max_rows: int = Field(default=2000, ge=1)
    """The most rows that one corpus gives to each split. The rest are trained on."""
    group_by: str | None = None
    """The role or column whose equal values stay in one split. By default, the input text."""

    @model_validator(mode="after")
    def _leaves_rows(self) -> Self:
        test = max(TEST_FRACTIONS.values()) if self.test is None else self.test
        if self.valid + test >= 1:
            raise ValueError(f"`valid` and `test` ({test}) must add up to less than 1.")
        return self


class Labels(Settings):
    """How to read the `label` role."""

    kind: Literal["single", "multi", "regression"] | None = None
    """Inferred where the data leaves no doubt."""
    separator: str | None = Field(default=None, min_length=1)
    """What stands between the labels of one row. With `kind: multi`, a comma by default."""
    names: list[Name] | None = Field(default=None, min_length=1)
    """The classes in id order. Labels in the data may then be these names or their positions."""
    map: dict[_ClassName, _ClassName | None] | None = None
    """New names for classes or entity types. Equal names merge them, and null drops one."""

    @model_validator(mode="after")
    def _map_has_no_chain(self) -> Self:
        for conflict in map_conflicts(self.map or {}, self.names or ()):
            raise ValueError(f"In `map`, {conflict}")
        return self


class Checks(Settings):
    """Limits on the data report. Passing one stops the run before training; null turns it off."""

    max_unknown: UnitFraction | None = 0.05
    """The largest share of unknown tokens on one side of a corpus."""
    max_dropped: UnitFraction | None = 0.5
    """The largest share of a corpus's training rows that may be dropped."""
    max_shrink: UnitFraction | None = 0.5
    """The largest fraction of the champion's training rows that a corpus may have lost."""
    alignment: bool = True
    """Stop where line-aligned files drift apart. With `false`, that is only a warning."""
    remove_overlap: bool = True
    """Remove training rows whose input also stands in `valid` or `test`."""


class Evaluate(Settings):
    """How a model is scored."""

    metric: str | None = None
    """The metric that decides promotion. By default, the task's first."""
    beams: int | None = Field(default=None, ge=1, le=64)
    """The width of the beam search; 1 is greedy. By default, the base's own setting."""
    max_new_tokens: int | None = Field(default=None, ge=1)
    """The most tokens to generate. By default, 1.5 times the longest training target, plus 8."""
    answer_pattern: str | None = Field(default=None, min_length=1)
    """For causal-lm: a regular expression whose last match, or its first group, is the answer."""

    @field_validator("answer_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"This is not a regular expression: {error}.") from None
        return pattern


class Promote(Settings):
    """When a new version gets the alias."""

    alias: str = Field(default="champion", pattern=r"^[A-Za-z0-9_-]+$")
    """The MLflow alias that marks the live version."""
    min: float | None = None
    """The score to reach at least (at most, for a metric such as rmse)."""
    min_gain: float = Field(default=0, ge=0)
    """The gain over the rival that must be exceeded, in the metric's units."""
    confidence: float = Field(default=0.95, ge=0.5, lt=1)
    """The share of paired bootstrap samples that must show that gain."""
    max_corpus_drop: float | None = Field(default=None, ge=0)
    """The most that one corpus may lose against the rival. By default, a tenth of its score."""

    @field_validator("alias")
    @classmethod
    def _not_reserved(cls, alias: str) -> str:
        if alias.lower() == "latest" or (alias[0] in "vV" and alias[1:].isdigit()):
            raise ValueError("MLflow reserves this alias. Choose another, such as champion.")
        return alias
