"""Overlap removal for back-translated rows.

Their source is new text, so the usual check would miss a sentence that is a held-out reference.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from corpusmill.data import near
from corpusmill.data.hashing import table_hashes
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
            _mark(recipe, corpus, training, map(read_shard, files), OVERLAP)
        _mark(recipe, corpus, training, must_pass.tables(), IN_MUST_PASS)


def _mark(
    recipe: Recipe,
    corpus: str,
    training: Sequence[ShardSplit],
    held_out: Iterable[pa.Table],
    reason: int,
) -> None:
    pipe, pairs = recipe.pipe(corpus), [rows.select(["source", "target"]) for rows in held_out]
    if not pairs:
        return
    # As they were read, and as this corpus's transforms would leave them.
    targets = [rows.select(["target"]) for rows in (*pairs, *map(pipe.infer, pairs))]
    known = np.concatenate(list(map(table_hashes, targets)))
    index = None
    if recipe.checks.remove_overlap == "near":
        texts = {text for rows in targets for text in near.comparable(rows)}
        index = near.NearIndex(sorted(texts), near.THRESHOLD)
    for shard in training:
        rows = read_shard(shard.path, ["target", GIVEN_TARGET])
        own = rows.select(["target"])
        found = np.isin(rows[GIVEN_TARGET], known) | np.isin(table_hashes(own), known)
        if index is not None:
            found[index.one_twin_each(near.comparable(own)).first] = True
        shard.drop_reasons[found & (shard.drop_reasons == KEPT)] = reason
