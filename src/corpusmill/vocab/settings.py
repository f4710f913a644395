"""The `vocab` section of a recipe."""

from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from corpusmill.config.settings import LocalFile, Settings


class VocabSettings(Settings):
    """Which words of the training data make up the vocabulary."""

    min_freq: NonNegativeInt = 1
    """Leave out words seen fewer times than this."""
    max_freq: NonNegativeInt | None = None
    """Leave out words seen more times than this."""
    top_k: PositiveInt | None = None
    """Keep only this many of the most frequent words, not counting special tokens."""
    specials: tuple[str, ...] = ()
    """Special tokens to reserve, in addition to those that the transforms declare."""
    special_first: bool = True
    """Give the special tokens the first ids instead of the last."""
    columns: tuple[str, ...] = ()
    """The roles to count words in, such as `source`. By default, all that hold text."""
    shared: bool = False
    """Let noise transforms draw random words from both sides instead of only the same side."""
    file: LocalFile | None = None
    """Read the vocabulary from this file, in order. Each line is `token` or `token<TAB>count`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_freq is not None and self.min_freq > self.max_freq:
            raise ValueError(f"min_freq {self.min_freq} is above max_freq {self.max_freq}.")
        if len(set(self.specials)) < len(self.specials):
            raise ValueError("specials lists a token twice. Remove the repeat.")
        if self.file and (self.min_freq > 1 or self.max_freq is not None):
            raise ValueError("min_freq and max_freq do not apply to a file. Use top_k to cut it.")
        return self
