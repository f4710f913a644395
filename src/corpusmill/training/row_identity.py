"""What makes a training row the same as one that a model has learnt: its input and its answer."""

from collections.abc import Mapping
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
from corpusmill.preprocessing.relabelling import LABEL_ROLES, hashable


def label_scheme(task_config: Mapping[str, Any]) -> LabelScheme | None:
    """None for a task that has no classes."""
    if not task_config.get("classes") or "labels" not in task_config:
        return None
    return LabelScheme.model_validate(task_config["labels"])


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
    if scheme := label_scheme(objective.task_config):
        # By name, because the class that a position stands for depends on the recipe.
        names = pa.array(class_names(rows, scheme), pa.list_(pa.string()))
        columns |= {role: names for role in LABEL_ROLES if role in columns}
    return table_hashes(pa.table(columns))


class KnownRows:
    """The rows that an export was trained on."""

    def __init__(self, model: Path) -> None:
        self.has_answers = (model / TRAINED_ROWS).is_file()
        """False for an export of an earlier release, which recorded only its inputs."""
        self._hashes = np.load(model / TRAINED_ROWS) if self.has_answers else read_trained_on(model)

    def are_new(self, shard: Path, objective: Objective) -> np.ndarray:
        if self.has_answers:
            return ~self._contains(row_hashes(shard, objective))
        hashes, rows = input_hashes(shard)
        return np.isin(np.arange(count_rows(shard)), rows[~self._contains(hashes)])

    def _contains(self, hashes: np.ndarray) -> np.ndarray:
        # The known hashes are sorted. `np.isin` would sort them again for every shard.
        if not len(self._hashes):
            return np.zeros(len(hashes), bool)
        places = np.searchsorted(self._hashes, hashes).clip(max=len(self._hashes) - 1)
        return np.asarray(self._hashes[places] == hashes)
