"""One corpus of a recipe, and its list of transforms."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from corpusmill.config.generating import Generate
from corpusmill.config.languages import Languages
from corpusmill.config.sections import SPLITS
from corpusmill.config.settings import recipe_folder
from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.transforms.base import TransformEntry, parse_transform


def _checked_transform(entry: TransformEntry, info: ValidationInfo) -> TransformEntry:
    return parse_transform(entry, recipe_folder(info)).entry()


Transforms = list[Annotated[TransformEntry, AfterValidator(_checked_transform)]]


class Corpus(ReadOptions):
    """One named dataset. Options given here apply to each of its splits."""

    train: Split | None = None
    """Training data: a path, glob or URL, a list of them, or line-aligned files by role."""
    valid: Split | None = None
    """Validation data, in the same forms as `train`."""
    test: Split | None = None
    """Test data, on which the model is scored, in the same forms as `train`."""
    weight: int | None = Field(default=None, ge=1)
    """Relative sampling weight in training. Without any, every row is seen once an epoch."""
    languages: Languages | None = None
    """Language codes for multilingual models like mBART-50, and the pair to read from TMX files."""
    transforms: Transforms = Field(default=[])
    """Transforms for this corpus only. They run before the recipe's top-level `transforms`."""
    generate: Generate | None = None
    """A model that fills one role of the training rows, which their files then need not have."""

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @model_validator(mode="after")
    def _has_rows(self) -> Self:
        if not self.splits:
            raise ValueError("Name its files under `train`, `valid` or `test`.")
        return self
