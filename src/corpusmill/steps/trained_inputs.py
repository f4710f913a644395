"""Which of today's held-out rows a model, or a version that it started from, has trained on."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import table_hashes
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.inference.predictor import Predictor
from corpusmill.models.layout import (
    KNOWN_TARGETS,
    read_known_targets,
    read_trained_on,
    read_transformed_inputs,
)
from corpusmill.preprocessing.redacting import known_unredacted
from corpusmill.training.row_identity import are_among
from corpusmill.utils.errors import OutOfScopeError


def trained_inputs(predictor: Predictor, data: PreparedData, split: str) -> np.ndarray:
    """The model's `trained_on`, and the inputs of `split` that its transforms make equal to one.

    Such a row removes its equal from today's training rows, but not from older weights.
    """
    transformed = read_transformed_inputs(predictor.export)
    found = [read_trained_on(predictor.export)]
    shards = data.shards(split) if len(transformed) else []
    for shard in shards:
        with suppress(OutOfScopeError):
            rows = read_shard(shard.path)
            hashes = transformed_hashes(predictor, shard.corpus, rows)
            seen = are_among(hashes, transformed) | known_unredacted(rows, transformed)
            found.append(np.asarray(rows["_input"])[seen])
    if (predictor.export / KNOWN_TARGETS).is_file():
        for shard in data.shards(split):
            rows = read_shard(shard.path)
            found.append(np.asarray(rows["_input"])[has_known_target(predictor.export, rows)])
    return np.concatenate(found)


def transformed_hashes(predictor: Predictor, corpus: str, rows: pa.Table) -> np.ndarray:
    """The hashes of the inputs after the model's transforms.

    "My Dog" is no new row to a model that lowercases its input, and trained on "my dog".
    """
    pipe = predictor.config.pipe(predictor.corpus_for(corpus), predictor.export)
    return table_hashes(predictor.objective.input_key(pipe.infer(roles_only(rows))))


def has_known_target(model: Path, rows: pa.Table) -> np.ndarray:
    """A mask of the rows whose reference the model may have learnt through back-translation."""
    if "target" not in rows.column_names:
        return np.zeros(len(rows), bool)
    return np.isin(table_hashes(rows.select(["target"])), read_known_targets(model))
