"""Overlap removal for back-translated rows.

Their source is new text, so the usual check would miss a sentence that is a held-out reference.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import row_hashes
from corpusmill.data.roles import GIVEN_TARGET
from corpusmill.data.shards import read_shard
from corpusmill.preprocessing.masks import IN_MUST_PASS, KEPT, OVERLAP, ShardSplit
from corpusmill.preprocessing.must_pass import MustPassFile
from corpusmill.preprocessing.preparing import VALID_AS_READ
from corpusmill.recipe import Recipe


def mark_held_out_targets(
    recipe: Recipe, splits: Sequence[ShardSplit], must_pass: MustPassFile
) -> None:
    """Mark the back-translated rows whose target is that of a valid, test or must-pass row."""
    corpora = [name for name, each in recipe.generated.items() if each.role == "source"]
    if not corpora:
        return
    files = [each.shard.fetch(VALID_AS_READ) for each in splits if each.split == "valid"]
    files += [each.path for each in splits if each.split == "test"]
    for corpus in corpora:
        training = [each for each in splits if (each.corpus, each.split) == (corpus, "train")]
        if recipe.checks.remove_overlap:
            _mark(training, _target_hashes(recipe, corpus, map(read_shard, files)), OVERLAP)
        _mark(training, _target_hashes(recipe, corpus, must_pass.tables()), IN_MUST_PASS)


def _target_hashes(recipe: Recipe, corpus: str, tables: Iterable[pa.Table]) -> np.ndarray:
    """The targets as they were read, and as the transforms of `corpus` would leave them."""
    pipe, hashes = recipe.pipe(corpus), [np.empty(0, np.uint64)]
    for table in tables:
        pairs = table.select(["source", "target"])
        hashes += [row_hashes(rows, ["target"]) for rows in (pairs, pipe.infer(pairs))]
    return np.concatenate(hashes)


def _mark(training: Sequence[ShardSplit], known: np.ndarray, reason: int) -> None:
    if not len(known):
        return
    for shard in training:
        rows = read_shard(shard.path, ["target", GIVEN_TARGET])
        found = np.isin(rows[GIVEN_TARGET], known) | np.isin(row_hashes(rows, ["target"]), known)
        shard.drop_reasons[found & (shard.drop_reasons == KEPT)] = reason
