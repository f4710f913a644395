"""Finds the test inputs that have a near twin in train. The transform step saves `twins.json`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import row_hashes
from corpusmill.data.near import THRESHOLD, NearIndex
from corpusmill.data.shards import roles_only
from corpusmill.data.units import number_units
from corpusmill.executors.parallel import map_shards
from corpusmill.objectives import Objective
from corpusmill.preprocessing.masks import ShardSplit
from corpusmill.preprocessing.near.compared import affixes_of, input_texts
from corpusmill.preprocessing.near.overlap import candidates
from corpusmill.preprocessing.near.sketches import Cached
from corpusmill.preprocessing.twin_clusters import input_names, twin_leaders
from corpusmill.recipe import Recipe
from corpusmill.utils import progress
from corpusmill.utils.urls import redact

_FORMAT = 1
_EXAMPLES = 5
_EXAMPLE_CHARACTERS = 700


class _Row(NamedTuple):
    shard: ShardSplit
    position: int


class _TestInput(NamedTuple):
    name: str
    """Its hash."""
    text: str
    """After the transforms, as the training rows are, and in the form that is compared."""
    row: _Row


def find_twins(recipe: Recipe, shards: Sequence[ShardSplit], cached: Cached) -> dict[str, Any]:
    """The content of `twins.json`, for the training rows that are kept."""
    task = recipe.objective
    tests = [(shard, shard.rows()) for shard in shards if shard.split == "test"]
    inputs: dict[tuple[str, str], _TestInput] = {}
    for shard, rows in tests:
        pipe = recipe.pipe(shard.corpus)
        as_seen = pipe.infer(roles_only(rows))
        texts = input_texts(as_seen, task, affixes_of(pipe, as_seen.column_names))
        for position, (name, text) in enumerate(zip(input_names(rows), texts, strict=True)):
            inputs.setdefault((name, text), _TestInput(name, text, _Row(shard, position)))
    # In the order of their hashes, so that the examples do not all come from the file's start.
    ordered = [inputs[key] for key in sorted(inputs)]
    training = [shard for shard in shards if shard.split == "train"] if ordered else []
    twins = _first_twins(recipe, [each.text for each in ordered], training, cached)
    return {
        "format": _FORMAT,
        **_count_units(task, [rows for _, rows in tests]),
        "in_train": sorted({ordered[at].name for at in twins}),
        "examples": [
            {"test": _example(task, ordered[at].row), "train": _example(task, twins[at])}
            for at in sorted(twins)[:_EXAMPLES]
        ],
    }


def _count_units(task: type[Objective], tables: Sequence[pa.Table]) -> dict[str, int]:
    names = [name for rows in tables for name in input_names(rows)]
    groups: list[int | None] = []
    for rows in tables:
        has_groups = "_group" in rows.column_names
        groups += row_hashes(rows, ["_group"]).tolist() if has_groups else [None] * len(rows)
    leaders = twin_leaders(task, tables)
    clusters = [leaders.get(name, name) for name in names]
    return {
        "test_inputs": len(set(names)),
        "units": len(np.unique(number_units(clusters, groups))),
        "units_without_twins": len(np.unique(number_units(names, groups))),
    }


def _first_twins(
    recipe: Recipe, texts: list[str], training: Sequence[ShardSplit], cached: Cached
) -> dict[int, _Row]:
    """The first training row that is near each of `texts`, by the position of the text."""
    index, pipes = NearIndex(texts, THRESHOLD), {name: recipe.pipe(name) for name in recipe.data}

    def search(shard: ShardSplit) -> dict[int, _Row]:
        rows, their_texts = candidates(index, shard, recipe, pipes[shard.corpus], cached)
        pairs = index.twins_in([their_texts])
        found = zip(pairs.first.tolist(), rows[pairs.second].tolist(), strict=True)
        return {text: _Row(shard, row) for text, row in found}

    twins: dict[int, _Row] = {}
    with progress.track("Finding near twins", len(training)) as show:
        for done, in_shard in enumerate(map_shards(search, training), 1):
            twins = in_shard | twins
            show(done, "shards")
    return twins


def _example(task: type[Objective], row: _Row) -> dict[str, Any]:
    """A row's input and its place in the user's files."""
    shard, position = row
    [cells] = task.input_key(shard.rows().slice(position, 1)).to_pylist()
    ids = shard.ids()
    return {
        "corpus": shard.corpus,
        "origin": shard.origin,
        "line": int(shard.metadata("_line")[position]),
        "id": ids[position].as_py() if ids is not None else None,
        "texts": [_shown(cell) for cell in cells.values() if cell],
    }


def _shown(cell: Any) -> str:
    """A long text keeps both its ends, because a chat's own words come after its system prompt."""
    # Secrets are masked first, because the password in a cut URL may no longer be recognised.
    text = redact(" ".join(map(str, cell)) if isinstance(cell, list) else str(cell))
    half = _EXAMPLE_CHARACTERS // 2
    return text if len(text) <= _EXAMPLE_CHARACTERS else f"{text[:half]} … {text[-half:]}"
