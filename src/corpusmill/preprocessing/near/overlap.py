"""`checks.remove_overlap: near`: marks the training rows whose input is near a scored one."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.data.near import THRESHOLD, NearIndex, Pairs
from corpusmill.data.near.minhash import Sketches, sketch
from corpusmill.data.near.texts import lengths, slices
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.executors.parallel import map_shards
from corpusmill.objectives import Objective
from corpusmill.preprocessing.accounting import SAMPLES, samples_at
from corpusmill.preprocessing.masks import KEPT, NEAR_MUST_PASS, NEAR_OVERLAP, ShardSplit
from corpusmill.preprocessing.near.compared import Affixes, affixes_of, input_texts
from corpusmill.preprocessing.near.sketches import Cached, StoredSketches
from corpusmill.preprocessing.preparing import samples
from corpusmill.preprocessing.shard_cache import task_settings
from corpusmill.recipe import Recipe
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils import progress

_ROWS_IN_INDEX = 200_000


class _Scored(NamedTuple):
    """Rows that a model is scored on."""

    texts: list[str]
    samples_at: Callable[[np.ndarray], list[dict[str, Any]]]


class NearOverlap:
    """Inputs are compared as the model sees them, after the transforms."""

    def __init__(self, recipe: Recipe, shards: Sequence[ShardSplit], cached: Cached) -> None:
        self._recipe, self._task, self._cached = recipe, recipe.objective, cached
        self._pipes = {name: recipe.pipe(name) for name in recipe.data}
        self._training = [shard for shard in shards if shard.split == "train"]
        self._held_out = [shard for shard in shards if shard.split != "train"]

    def mark_held_out(self) -> None:
        sizes = lengths(shard.drop_reasons for shard in self._held_out)
        for run in slices(sizes, _ROWS_IN_INDEX):
            self._mark(list(map(self._scored_rows, self._held_out[run])), NEAR_OVERLAP)

    def mark_must_pass(self, rows: pa.Table, corpus: str) -> None:
        """`rows` have their `_line`, and were read like the files of that corpus."""

        def samples_of(positions: np.ndarray) -> list[dict[str, Any]]:
            return samples(self._pipes[corpus].redact(rows.take(positions)))

        as_seen = {name: pipe.infer(roles_only(rows)) for name, pipe in self._pipes.items()}
        scored = [_Scored(self._texts(*each), samples_of) for each in as_seen.items()]
        self._mark(scored, NEAR_MUST_PASS)

    def _scored_rows(self, shard: ShardSplit) -> _Scored:
        rows = roles_only(shard.rows())
        if shard.split == "test":  # Test rows are stored untransformed.
            rows = self._pipes[shard.corpus].infer(rows)

        def samples_of(positions: np.ndarray) -> list[dict[str, Any]]:
            return [{**each, "corpus": shard.corpus} for each in samples_at(shard, positions)]

        return _Scored(self._texts(shard.corpus, rows), samples_of)

    def _texts(self, corpus: str, rows: pa.Table) -> list[str]:
        return input_texts(rows, self._task, affixes_of(self._pipes[corpus], rows.column_names))

    def _mark(self, scored: Sequence[_Scored], reason: int) -> None:
        index = NearIndex([text for each in scored for text in each.texts], THRESHOLD)
        starts = np.cumsum([0, *(len(each.texts) for each in scored)])
        examples: Counter[str] = Counter()
        found = zip(
            self._training, map_shards(partial(self._match, index), self._training), strict=True
        )
        with progress.track("Removing near overlap", len(self._training)) as show:
            for done, (shard, pairs) in enumerate(found, 1):
                shard.drop_reasons[pairs.first] = reason
                wanted = SAMPLES - examples[shard.corpus]
                for row, twin, similarity in zip(*(each[:wanted] for each in pairs), strict=True):
                    number = np.searchsorted(starts, twin, side="right") - 1
                    [sample] = scored[number].samples_at(np.array([twin - starts[number]]))
                    shard.resembles[int(row)] = {**sample, "similarity": similarity}
                    examples[shard.corpus] += 1
                show(done, "shards")

    def _match(self, index: NearIndex, shard: ShardSplit) -> Pairs:
        rows, texts = candidates(
            index, shard, self._recipe, self._pipes[shard.corpus], self._cached
        )
        pairs = index.one_twin_each(texts)
        return pairs._replace(first=rows[pairs.first])


def candidates(
    index: NearIndex, shard: ShardSplit, recipe: Recipe, pipe: Pipe, cached: Cached
) -> tuple[np.ndarray, list[str]]:
    """The positions and the texts of the kept rows that may be near an indexed input.

    Only the sketches are cached, because appended rows also change the held-out rows.
    """
    task = recipe.objective
    affixes = affixes_of(pipe, pq.read_schema(shard.path).names)
    stored = StoredSketches(
        cached,
        (shard.shard, shard.file),
        _sketch_inputs,
        (task, affixes),
        {"task": task_settings(recipe), "affixes": affixes, "threshold": THRESHOLD},
        plugins=[task],
    )
    rows = index.may_match(Sketches(stored.bands(), stored.bits()))
    rows = rows[shard.drop_reasons[rows] == KEPT]
    return rows, input_texts(shard.rows().take(rows), task, affixes) if len(rows) else []


def _sketch_inputs(shard: Path, task: type[Objective], affixes: Affixes) -> Sketches:
    return sketch(input_texts(read_shard(shard), task, affixes), THRESHOLD)
