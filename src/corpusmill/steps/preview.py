"""Rows as a model would get them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.sections import SPLITS
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import DataSource
from corpusmill.data.chat_rows import with_structures
from corpusmill.data.prepared import PreparedData
from corpusmill.data.roles import ID
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.recipe import Recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.training.mixing import noise_seeds
from corpusmill.utils.errors import InputError, suggest
from corpusmill.vocab.stored import load_vocab


def preview(recipe: Recipe, split: str) -> Iterator[dict[str, Any]]:
    """A split's rows in file order, with any id. Training rows carry the first epoch's noise."""
    if split not in SPLITS:
        raise InputError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    job = resolve_job(recipe, with_base=False)
    recipe = job.recipe  # With the transforms of an exported base.
    needs_vocab = split == "train" and any(recipe.pipe(name).needs_vocab for name in recipe.data)
    artifacts = run_until(job, "vocab" if needs_vocab else "transform")
    vocab = load_vocab(artifacts["vocab"]) if needs_vocab else None
    data = PreparedData(artifacts["transform"])
    filled = [corpus for corpus in data.corpora if data.shards(split, corpus)]
    for number, corpus in enumerate(filled):
        pipe, before = recipe.pipe(corpus, vocab), 0
        for shard in data.shards(split, corpus):
            rows = read_shard(shard.path)
            if (ids := shard.ids()) is not None:
                rows = rows.append_column(ID, pa.array(ids, pa.string()))
            positions = before + np.arange(len(rows))
            before += len(rows)
            if split == "train":
                seeds = noise_seeds(recipe.seed, number, np.zeros_like(positions), positions)
                rows = pipe.noise(rows, seeds).rows
            elif split == "test":
                rows = pipe.infer(rows)
            shown = _shown(rows)
            if ids is not None:
                shown = shown.add_column(0, "id", rows[ID])
            if split == "train" and corpus in recipe.generated:
                role = pa.repeat(recipe.generated[corpus].role, len(shown))
                shown = shown.append_column("model-labelled", role)
            yield from map(with_structures, shown.to_pylist())


def first_batch(recipe: Recipe, corpus: str, source: DataSource) -> pa.Table | None:
    """A source's first rows as its reader gives them, before any transform. Nothing is stored."""
    roles, languages = recipe.objective.roles, recipe.data[corpus].languages
    tables = read(source, roles, Counter(), languages=languages, labels=recipe.labels)
    return next(map(_shown, tables), None)


def _shown(rows: pa.Table) -> pa.Table:
    """The roles, without those of a search task that have only their default."""
    rows = roles_only(rows)
    if "negative" in rows.column_names and not len(pc.list_flatten(rows["negative"])):
        rows = rows.drop_columns("negative")
    if "relevance" in rows.column_names and pc.max(rows["relevance"]).as_py() == 1:
        rows = rows.drop_columns("relevance")
    return rows
