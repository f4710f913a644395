"""What a model needs beside its weights to answer raw text. It ships inside the export."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

from corpusmill.config.languages import Languages
from corpusmill.models.layout import EXPORT_CONFIG, is_export
from corpusmill.objectives import OBJECTIVES, Objective
from corpusmill.objectives.common.base import CALIBRATION
from corpusmill.recipe import Recipe
from corpusmill.store import write_json
from corpusmill.transforms.pipe import Pipe
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER
from corpusmill.utils.errors import InputError

CALIBRATION_FILE = f"{EXPORT_SUBFOLDER}/calibration.json"
"""Apart from the config, whose digest is in the key of every model that has this one as teacher."""


class CorpusConfig(BaseModel, frozen=True):
    transforms: list[Any]
    languages: Languages | None


class ExportConfig(BaseModel, frozen=True, serialize_by_alias=True):
    format: Literal[1] = 1
    task: str
    inputs: list[str]
    """The roles that every input has."""
    task_config: dict[str, Any] = Field(alias="facts")
    """What the objective inferred from the data, such as the label names."""
    max_length: int | None
    corpora: dict[str, CorpusConfig]
    calibration: dict[str, Any] | None = Field(default=None, exclude=True)
    """The content of `CALIBRATION_FILE`, if the export has one."""

    @classmethod
    def write(
        cls, model: Path, recipe: Recipe, inputs: list[str], task_config: dict[str, Any]
    ) -> None:
        (model / EXPORT_SUBFOLDER).mkdir(parents=True, exist_ok=True)
        corpora = {}
        for name, corpus in recipe.data.items():
            transforms = recipe.pipe(name).save(model / EXPORT_SUBFOLDER)
            corpora[name] = CorpusConfig(transforms=transforms, languages=corpus.languages)
        limit = recipe.model.max_length if recipe.model else None
        config = cls(
            task=recipe.task, inputs=inputs, facts=task_config, max_length=limit, corpora=corpora
        )
        write_json(model / EXPORT_CONFIG, config.model_dump(mode="json"))

    @classmethod
    def read(cls, model: Path) -> Self:
        if not is_export(model):
            raise InputError(
                f"{model} is not a model that corpusmill exported: it has no {EXPORT_CONFIG}. "
                "`corpusmill run RECIPE --output DIR` writes one."
            )
        content = _read_known_format(model, EXPORT_CONFIG)
        if (model / CALIBRATION_FILE).is_file():
            content["calibration"] = _read_known_format(model, CALIBRATION_FILE)
        return cls.model_validate(content)

    @property
    def corpora_differ(self) -> bool:
        first, *others = self.corpora.values()
        return any(other != first for other in others)

    @property
    def gives_vectors(self) -> bool:
        return self.task == "embedding"

    @property
    def target_precision(self) -> float | None:
        """The precision of `evaluate.abstain`, if the model abstains."""
        abstention = (self.calibration or {}).get("abstention")
        return abstention["precision"] if abstention else None

    def objective(self) -> Objective:
        calibration = {CALIBRATION: self.calibration} if self.calibration else {}
        return OBJECTIVES.find(self.task)(self.task_config | calibration)

    def pipe(self, corpus: str, model: Path) -> Pipe:
        return Pipe.load(self.corpora[corpus].transforms, model / EXPORT_SUBFOLDER, corpus)


def _read_known_format(model: Path, name: str) -> dict[str, Any]:
    content: dict[str, Any] = json.loads((model / name).read_bytes())
    if content.get("format") != 1:
        raise InputError(f"{model} was exported by a newer release. Upgrade corpusmill.")
    return content
