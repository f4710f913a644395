"""What makes a training row the same as one that a model has learnt: its input and its answer."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import table_hashes
from corpusmill.data.roles import JOINED_INPUTS
from corpusmill.data.shards import count_rows, input_hashes, read_shard
from corpusmill.models.layout import TRAINED_ROWS, read_trained_on
from corpusmill.objectives import Objective
from corpusmill.objectives.common.labels import LabelScheme
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.token_classification import TokenClassification
from corpusmill.preprocessing.relabelling import LABEL_ROLES, hashable


def label_scheme(objective: Objective) -> LabelScheme | None:
    """None unless the task is a classifier or tagger of ours, with an output for each class."""
    config = objective.task_config
    if isinstance(objective, TextClassification | TokenClassification) and config["classes"]:
        return LabelScheme.model_validate(config["labels"])
    return None


def class_names(rows: pa.Table, scheme: LabelScheme) -> list[list[str]]:
    """For each row, the names of its classes or tags."""

    @cache
    def names(value: Any) -> list[str]:
        label = scheme.read(list(value) if isinstance(value, tuple) else value)
        return label if isinstance(label, list) else [str(label)]

    if "tags" in rows.column_names:
        return [[names(tag)[0] for tag in tags] for tags in rows["tags"].to_pylist()]
    return [names(hashable(label)) for label in rows["label"].to_pylist()]


def row_hashes(shard: Path, objective: Objective) -> np.ndarray:
    rows = read_shard(shard)
    # With the hash of the raw input, a known row is sure to be in the model's `trained_on`.
    wanted = (*objective.roles.allowed, "_input", JOINED_INPUTS)
    columns = {name: rows[name] for name in wanted if name in rows.column_names}
    if scheme := label_scheme(objective):
        # By name, because the class that a position stands for depends on the recipe.
        names = pa.array(class_names(rows, scheme), pa.list_(pa.string()))
        columns |= {role: names for role in LABEL_ROLES if role in columns}
    return table_hashes(pa.table(columns))


class KnownRows:
    """The rows that an export was trained on."""

    def __init__(self, model: Path) -> None:
        self._hashes = np.load(model / TRAINED_ROWS)

    def are_new(self, shard: Path, objective: Objective) -> np.ndarray:
        return ~are_among(row_hashes(shard, objective), self._hashes)


def unseen_rows(model: Path, shards: Sequence[Path]) -> np.ndarray:
    """The numbers, counted across the shards, of the rows with no input that a model trained on."""
    trained_on, are_seen = read_trained_on(model), []
    for shard in shards:
        hashes, rows = input_hashes(shard)
        are_seen.append(np.isin(np.arange(count_rows(shard)), rows[are_among(hashes, trained_on)]))
    return np.flatnonzero(~np.concatenate(are_seen))


def are_among(hashes: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    """Like `np.isin`, which would sort both again and take several times their memory."""
    if not len(ascending):
        return np.zeros(len(hashes), bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, hashes), mode="clip") == hashes)
