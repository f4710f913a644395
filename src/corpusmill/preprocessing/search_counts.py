"""Counts a search corpus's queries and documents, for the data report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from corpusmill.data.hashing import row_hashes
from corpusmill.data.shards import read_shard
from corpusmill.executors.parallel import map_shards


def count_queries(shards: Sequence[Path]) -> dict[str, Any]:
    """For the prepared shards of one split, of which there is at least one."""
    hashed, with_negatives = zip(*map_shards(_pairs_in, shards), strict=True)
    pairs = np.unique(np.concatenate(hashed), axis=0)
    positives = np.unique(pairs[:, 0], return_counts=True)[1]
    return {
        "queries": len(positives),
        "pairs": len(pairs),
        "most_positives": int(positives.max()),
        "with_negatives": len(np.unique(np.concatenate(with_negatives))),
    }


def _pairs_in(shard: Path) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of each row's query and positive, and those of the queries with negatives."""
    rows = read_shard(shard, ["_input", "positive", "negative"])
    queries = np.asarray(rows["_input"])
    has_negatives = np.asarray(pc.list_value_length(rows["negative"]).fill_null(0)) > 0
    return np.stack([queries, row_hashes(rows, ["positive"])], axis=1), queries[has_negatives]
