"""One corpus of a recipe, and its list of transforms."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationInfo,
    model_validator,
)

from corpusmill.config.languages import Languages
from corpusmill.config.sections import SPLITS
from corpusmill.config.settings import recipe_folder
from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.transforms.base import TransformEntry, parse_transform


def _checked_transform(entry: TransformEntry, info: ValidationInfo) -> TransformEntry:
    return parse_transform(entry, recipe_folder(info)).entry()


Transforms = list[Annotated[TransformEntry, AfterValidator(_checked_transform)]]


class Corpus(ReadOptions):
    """One named body of text. Options given here hold for each of its splits."""

    train: Split | None = None
    """Rows to learn from: a path, glob or URL, a list of them, or line-aligned files by role."""
    valid: Split | None = None
    """Rows for the validation loss."""
    test: Split | None = None
    """Rows that the model is scored on."""
    weight: int | None = Field(default=None, ge=1)
    """Share in the training mix. With no weights anywhere, every row is seen once an epoch."""
    languages: Languages | None = None
    """Language codes for mBART-50 and its kin, and the pair to take from a TMX file."""
    transforms: Transforms = Field(default=[])
    """Transforms for this corpus alone. They run before the shared list."""

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not self.splits:
            raise ValueError("Name its files under `train`, `valid` or `test`.")
        return self
