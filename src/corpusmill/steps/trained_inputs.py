"""Which of today's held-out rows a model, or a version that it started from, has trained on."""

from contextlib import suppress

import numpy as np

from corpusmill.data.hashing import table_hashes
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.inference.predictor import Predictor
from corpusmill.models.layout import read_trained_on, read_transformed_inputs
from corpusmill.preprocessing.redacting import known_unredacted
from corpusmill.training.row_identity import are_among
from corpusmill.utils.errors import OutOfScopeError


def trained_inputs(predictor: Predictor, data: PreparedData, split: str) -> np.ndarray:
    """The model's `trained_on`, and the inputs of `split` that its transforms make equal to one.

    Such a row removes its twin from today's training rows, but not from older weights.
    """
    model, transformed = predictor.export, read_transformed_inputs(predictor.export)
    found = [read_trained_on(model)]
    shards = data.shards(split) if len(transformed) else []
    for shard in shards:
        with suppress(OutOfScopeError):
            pipe = predictor.config.pipe(predictor.corpus_for(shard.corpus), model)
            rows = read_shard(shard.path)
            hashes = table_hashes(predictor.objective.input_key(pipe.infer(roles_only(rows))))
            seen = are_among(hashes, transformed) | known_unredacted(rows, transformed)
            found.append(np.asarray(rows["_input"])[seen])
    return np.concatenate(found)
