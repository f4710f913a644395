"""The `generate` section of a corpus."""

from typing import Literal

from pydantic import Field

from corpusmill.config.settings import Settings, UnitFraction
from corpusmill.config.training import ModelName


class Generate(Settings):
    """A model that fills one role of every training row. Such rows are never held out."""

    model: ModelName
    """A Hugging Face name, a folder, or a registered model as NAME@ALIAS or NAME@3."""
    role: Literal["source", "target", "label"]
    """`source` is back-translation, `target` is distillation, and `label` gives pseudo-labels."""
    min_score: UnitFraction | None = None
    """Keep only rows whose label has this probability, or whose text has it per token."""
    prefix: str | None = None
    """Text before each input of a plain model, such as T5's "translate English to German:"."""
    beams: int | None = Field(default=None, ge=1)
    """The width of the beam search. By default the model's own."""
    corpus: str | None = None
    """The corpus of an export whose transforms and languages apply, if its corpora differ."""
