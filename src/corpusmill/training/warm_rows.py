"""Applies the rules of `replay` to a run's shards."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from corpusmill.data.shards import count_rows, read_shard
from corpusmill.objectives import Objective
from corpusmill.training.replay import Budget, draw_rows
from corpusmill.training.row_identity import KnownRows, class_names, label_scheme
from corpusmill.training.spec import TrainingSpec

_MAX_PARTS = 32


class WarmRows:
    """The same for every rank and every attempt, so a checkpoint need not hold the choice."""

    def __init__(
        self,
        spec: TrainingSpec,
        objective: Objective,
        cold_epochs: float,
        cold_steps: int,
        *,
        new_classes: bool,
    ) -> None:
        assert spec.champion and spec.base
        shards = {name: paths for name, paths in spec.train.items() if paths}
        paths = list(chain(*shards.values()))
        sizes = [sum(map(count_rows, each)) for each in shards.values()]
        known = KnownRows(spec.base)
        is_new = np.concatenate([known.are_new(path, objective) for path in paths])
        new, old = int(is_new.sum()), int((~is_new).sum())
        self.budget = Budget.of(new, old, cold_epochs, cold_steps, new_classes=new_classes)
        groups = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
        self._classes = _RowClasses(paths, objective)
        groups = groups * (len(self._classes.totals) + 1) + self._classes.rarest(len(groups))
        given = [spec.recipe.data[name].weight for name in shards]
        self._weights = np.broadcast_to(1.0, len(groups))
        if any(given):
            self._weights = np.repeat(np.divide([weight or 1 for weight in given], sizes), sizes)
        # The version is in the seed, so that each warm start in a row replays other rows.
        random = np.random.default_rng([spec.recipe.seed, spec.champion.version])
        self._counts = draw_rows(is_new, groups, self._weights, self.budget, random)
        self.new_rows = int(np.count_nonzero(self._counts[is_new]))
        self.replayed_rows = int(np.count_nonzero(self._counts[~is_new]))
        self._sizes = dict(zip(shards, sizes, strict=True))

    def parts(self) -> Iterator[tuple[str, np.ndarray]]:
        """The rows to train on, as pairs of a corpus and ascending row numbers.

        A row's repeats go into different parts. Otherwise a language model would get them in one
        block, and learn to copy.
        """
        ends = np.cumsum(list(self._sizes.values()))
        for corpus, counts in zip(self._sizes, np.split(self._counts, ends[:-1]), strict=True):
            rows = np.flatnonzero(counts)
            parts = min(_MAX_PARTS, counts.max())
            for part in range(parts):
                yield corpus, np.repeat(rows, (counts[rows] + part) // parts)

    def class_fractions(self) -> tuple[np.ndarray, np.ndarray]:
        """For each class, the fraction of rows that have it: in this mix, and in a cold start."""
        return self._classes.fractions(self._counts), self._classes.fractions(self._weights)


class _RowClasses:
    """Every pair of a row and one of its classes. There are none for a task without classes."""

    def __init__(self, shards: Sequence[Path], objective: Objective) -> None:
        scheme = label_scheme(objective)
        names = objective.task_config["classes"] if scheme else []
        id_of = {name: number for number, name in enumerate(names)}
        ids, lengths = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
        if scheme:
            for shard in shards:
                by_row = [dict.fromkeys(each) for each in class_names(read_shard(shard), scheme)]
                ids.append(np.fromiter((id_of[name] for row in by_row for name in row), np.int32))
                lengths.append(np.fromiter(map(len, by_row), np.int32))
        self.ids, per_row = np.concatenate(ids), np.concatenate(lengths)
        self.rows = np.repeat(np.arange(len(per_row), dtype=np.int32), per_row)
        self.totals = np.bincount(self.ids, minlength=len(names))

    def fractions(self, weights: np.ndarray) -> np.ndarray:
        """For each class, the fraction of the rows' total weight that the rows with it have."""
        by_class = np.bincount(self.ids, weights[self.rows], len(self.totals))
        return np.asarray(by_class / weights.sum())

    def rarest(self, count: int) -> np.ndarray:
        """For each of the `count` rows, the rank of its rarest class, from 0 for the rarest."""
        rank_of = np.argsort(np.argsort(self.totals, kind="stable")).astype(np.int32)
        ranks = np.full(count, len(self.totals), np.int32)
        np.minimum.at(ranks, self.rows, rank_of[self.ids])
        return ranks
