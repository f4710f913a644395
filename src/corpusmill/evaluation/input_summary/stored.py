"""The summary as an export stores it: counts, percentiles and averages, and nothing of one row."""

import base64
import json
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.layout import INPUT_SUMMARY
from corpusmill.store import write_json
from corpusmill.utils.errors import InputError

MIN_HELD_OUT = 30
"""Fewer validation inputs than this are not summarised."""
_PERCENTILES = (5, 10, 25, 50, 75, 90, 95)
_ALL_CORPORA = ""


class Cut(BaseModel, frozen=True):
    """A percentile, and how many values were strictly below and strictly above it."""

    value: float
    below: int
    above: int


class Distribution(BaseModel, frozen=True):
    cuts: dict[int, Cut]
    """By percentile."""

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        found = np.percentile(values, _PERCENTILES, method="nearest").tolist()
        cuts = {
            percentile: Cut(
                value=value, below=int((values < value).sum()), above=int((values > value).sum())
            )
            for percentile, value in zip(_PERCENTILES, found, strict=True)
        }
        return cls(cuts=cuts)


class Reference(BaseModel, frozen=True):
    """Statistics of a sample of distinct inputs."""

    split: Literal["valid", "train"]
    """Training rows give only lengths, because a model is surer of the rows that it has learnt."""
    inputs: int
    length: Distribution
    distance: Distribution | None = None
    """To the nearest of the centres."""
    confidence: Distribution | None = None
    classes: dict[str, int] | None = None
    """How many inputs were predicted as each class."""
    prediction: Distribution | None = None
    """The numbers that a regression model predicted."""


class Centres(BaseModel, frozen=True):
    """The centres of clusters of training inputs, as directions from the mean of all of them."""

    mean: str
    """In base64, as little-endian float32."""
    directions: str
    """In base64, as int8, one centre after the other."""

    @classmethod
    def of(cls, mean: np.ndarray, directions: np.ndarray) -> Self:
        largest = np.maximum(np.abs(directions).max(1, keepdims=True), 1e-12)
        rounded = np.round(127 * directions / largest).astype(np.int8)
        return cls(mean=_encoded(mean.astype("<f4")), directions=_encoded(rounded))

    def directions_of(self, vectors: np.ndarray) -> np.ndarray:
        """Unit vectors from the mean. Without centring, all of a model's vectors look alike."""
        return unit_length(vectors - np.frombuffer(base64.b64decode(self.mean), "<f4"))

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        """For each sentence vector, the cosine distance to the nearest centre."""
        stored = np.frombuffer(base64.b64decode(self.directions), np.int8)
        centres = unit_length(stored.reshape(-1, vectors.shape[1]))
        similarity = (self.directions_of(vectors) @ centres.T).max(1)
        return np.asarray(np.round(1 - similarity, 6))


class InputSummary(BaseModel, frozen=True):
    format: Literal[1] = 1
    references: dict[str, Reference]
    """By `reference_name`."""
    centres: Centres | None = None

    def write(self, model: Path) -> None:
        write_json(model / INPUT_SUMMARY, self.model_dump(mode="json", exclude_none=True))

    @classmethod
    def read(cls, model: Path) -> Self | None:
        if not (model / INPUT_SUMMARY).is_file():
            return None
        try:
            content = json.loads((model / INPUT_SUMMARY).read_bytes())
            if content["format"] == 1:
                return cls.model_validate(content)
        except (ValueError, KeyError, TypeError):
            problem = "this file is damaged. Export the model again."
            raise InputError.at(model / INPUT_SUMMARY, None, problem) from None
        raise InputError(f"{model} was exported by a newer release. Upgrade corpusmill.")


def reference_name(config: ExportConfig, corpus: str) -> str:
    """Corpora share one reference, unless they differ in their transforms or languages."""
    return corpus if config.corpora_differ else _ALL_CORPORA


def unit_length(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(float)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


def _encoded(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()
