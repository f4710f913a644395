"""What an export records so that a later run can start from it. It holds digests, and no text."""

import json
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from corpusmill.models.layout import LINEAGE
from corpusmill.store import write_json
from corpusmill.utils.errors import InputError


class Parent(BaseModel, frozen=True):
    """The version that a warm start began with, and the distinct rows that it then trained on."""

    version: int
    digest: str
    new_rows: int
    replayed_rows: int


class Lineage(BaseModel, frozen=True):
    format: Literal[1] = 1
    settings: dict[str, str]
    """A digest of each setting that shapes the weights, by its name in the recipe."""
    corpora: dict[str, dict[str, str]]
    """The same for each corpus that was trained on."""
    generation: dict[str, int]
    """`num_beams` and `max_new_tokens` as training left them, before the recipe's replaced them."""
    parent: Parent | None = None
    """None after a cold start."""

    def write(self, model: Path) -> None:
        write_json(model / LINEAGE, self.model_dump(mode="json"))

    @classmethod
    def read(cls, model: Path) -> Self | None:
        """None for a model that was not trained, or that an earlier release exported."""
        if not (model / LINEAGE).is_file():
            return None
        content = json.loads((model / LINEAGE).read_bytes())
        if content.get("format") != 1:
            raise InputError(f"{model} was exported by a newer release. Upgrade corpusmill.")
        return cls.model_validate(content)
