"""What a model needs beside its weights to answer raw text. It ships inside the export."""

import json
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel

from corpusmill.errors import InputError
from corpusmill.languages import Languages
from corpusmill.objectives import OBJECTIVES, Objective
from corpusmill.recipe import Recipe
from corpusmill.store import write_json
from corpusmill.transforms.pipe import Pipe
from corpusmill.transforms.shipping import SHIPPED

MODEL = "model"
"""The sub-folder of an artifact that holds an export."""
CARD = f"{SHIPPED}/card.json"
TRAINED_ON = f"{SHIPPED}/trained_on.npy"


class CorpusCard(BaseModel, frozen=True):
    transforms: list[Any]
    languages: Languages | None


class Card(BaseModel, frozen=True):
    format: Literal[1] = 1
    task: str
    inputs: list[str]
    """The roles that every input has."""
    facts: dict[str, Any]
    """What the objective learnt from the data, such as the label names."""
    max_length: int | None
    corpora: dict[str, CorpusCard]

    @classmethod
    def write(cls, model: Path, recipe: Recipe, inputs: list[str], facts: dict[str, Any]) -> Self:
        (model / SHIPPED).mkdir(parents=True, exist_ok=True)
        card = cls(
            task=recipe.task,
            inputs=inputs,
            facts=facts,
            max_length=recipe.model.max_length if recipe.model else None,
            corpora={
                name: CorpusCard(
                    transforms=recipe.pipe(name).save(model / SHIPPED), languages=corpus.languages
                )
                for name, corpus in recipe.data.items()
            },
        )
        write_json(model / CARD, card.model_dump(mode="json"))
        return card

    @classmethod
    def read(cls, model: Path) -> Self:
        if not is_export(model):
            raise InputError(
                f"{model} is not a model that corpusmill exported: it has no {CARD}. "
                "`corpusmill run RECIPE --output DIR` writes one."
            )
        content = json.loads((model / CARD).read_bytes())
        if content.get("format") != 1:
            raise InputError(f"{model} was exported by a newer release. Upgrade corpusmill.")
        return cls.model_validate(content)

    @property
    def corpora_differ(self) -> bool:
        first, *others = self.corpora.values()
        return any(other != first for other in others)

    def objective(self) -> Objective:
        return OBJECTIVES.find(self.task)(self.facts)

    def pipe(self, corpus: str, model: Path) -> Pipe:
        return Pipe.load(self.corpora[corpus].transforms, model / SHIPPED, corpus)


def is_export(model: Path) -> bool:
    return (model / CARD).is_file()


def write_trained_on(model: Path, input_hashes: np.ndarray) -> None:
    input_hashes.sort()  # In place: np.unique would need several times the memory.
    first = np.append(True, input_hashes[1:] != input_hashes[:-1])[: len(input_hashes)]
    np.save(model / TRAINED_ON, input_hashes[first])


def read_trained_on(model: Path) -> np.ndarray:
    """Hashes of the inputs that a model trained on, so that no comparison scores it on them."""
    path = model / TRAINED_ON
    return np.load(path) if path.is_file() else np.empty(0, dtype=np.uint64)
