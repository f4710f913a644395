"""The batch for any step, as a function of the step's number."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.errors import InputError
from corpusmill.languages import Languages
from corpusmill.objectives.base import Example, Objective
from corpusmill.shards.files import count_rows, read_shard
from corpusmill.training.mixing import Mix
from corpusmill.transforms import Pipe

# The rows that are in memory, encoded, at one time.
_WINDOW_ROWS = 100_000


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    mean_loss_terms: float
    """Over the window's batches. Dividing by this weighs all terms alike, long rows or short."""


class CorpusRows:
    def __init__(self, shards: Sequence[Path], pipe: Pipe, languages: Languages | None) -> None:
        self.pipe = pipe
        self.languages = languages
        self._shards = shards
        self._bounds = np.cumsum([0, *map(count_rows, shards)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def take(self, ascending: np.ndarray) -> pa.Table:
        cuts = np.searchsorted(ascending, self._bounds)
        return pa.concat_tables(
            read_shard(path).take(ascending[start:stop] - first)
            for path, first, start, stop in zip(
                self._shards, self._bounds, cuts, cuts[1:], strict=False
            )
            if start < stop
        )


@dataclass(frozen=True)
class Encoder:
    objective: Objective
    tokenizer: Any
    max_length: int

    def __call__(self, rows: pa.Table, corpus: CorpusRows) -> list[Example]:
        if not len(rows):
            return []
        return self.objective.encode(rows, self.tokenizer, corpus.languages, self.max_length)

    def sample(self, corpora: Sequence[CorpusRows], size: int) -> list[Example]:
        """About `size` rows at even distances, without noise."""
        stride = math.ceil(sum(map(len, corpora)) / size)
        return [
            example
            for corpus in corpora
            for example in self(corpus.take(np.arange(0, len(corpus), stride)), corpus)
        ]


def group_by_tokens(lengths: np.ndarray, count: int) -> list[np.ndarray]:
    """Positions in `count` non-empty groups of like length and near-equal token totals."""
    order = np.argsort(lengths, kind="stable")
    if len(order) < count:
        return [order[[number % len(order)]] for number in range(count)]
    totals = np.cumsum(lengths[order])
    wanted = np.searchsorted(totals, totals[-1] * np.arange(1, count) / count, side="right")
    # Shifted by their rank, cuts that must rise strictly need only not fall.
    ranks = np.arange(1, count)
    cuts = np.maximum.accumulate(np.clip(wanted - ranks, 0, len(order) - count)) + ranks
    return np.split(order, cuts)


class Batches:
    """An epoch is cut into windows; a window is drawn, noised, encoded and cut into batches.

    Every window has the same number of batches, so the run's length is known beforehand even
    though noise changes the rows' lengths.
    """

    def __init__(
        self,
        corpora: Sequence[CorpusRows],
        weights: Sequence[int] | None,
        encoder: Encoder,
        *,
        batch_size: int,
        seed: int,
    ) -> None:
        self._corpora = corpora
        self._encoder = encoder
        self._seed = seed
        self._mix = Mix([len(corpus) for corpus in corpora], weights, seed)
        self._rows = sum(map(len, corpora))
        self._windows = math.ceil(self._rows / _WINDOW_ROWS)
        self._per_window = math.ceil(self._rows / self._windows / batch_size)
        self._current: tuple[int, list[Batch]] = (-1, [])

    @property
    def steps_per_epoch(self) -> int:
        return self._windows * self._per_window

    def __getitem__(self, step: int) -> Batch:
        window, place = divmod(step, self._per_window)
        if self._current[0] != window:
            self._current = window, self._fill(window)
        return self._current[1][place]

    def _fill(self, window: int) -> list[Batch]:
        start, stop = (edge * self._rows // self._windows for edge in (window, window + 1))
        examples = []
        for draw in self._mix.draw(start, stop):
            corpus, order = self._corpora[draw.corpus], np.argsort(draw.rows, kind="stable")
            noised = corpus.pipe.noise(corpus.take(draw.rows[order]), draw.seeds[order])
            examples += self._encoder(noised.rows, corpus)
        if not examples:
            raise InputError(
                "transforms: The filters after the noise dropped every row. "
                "Loosen them, or put them before it."
            )
        random = np.random.default_rng([self._seed, window])
        # Shuffled before the sort by length, because files are often grouped by label.
        examples = [examples[i] for i in random.permutation(len(examples))]
        # Among equal totals, by input length, so that neither side of a pair needs much padding.
        examples.sort(key=lambda example: len(example["input_ids"]))
        objective = self._encoder.objective
        lengths = np.array([objective.length(example) for example in examples])
        groups = group_by_tokens(lengths, self._per_window)
        mean_terms = sum(map(objective.loss_terms, examples)) / min(len(groups), len(examples))
        return [
            Batch([examples[i] for i in groups[number]], mean_terms)
            for number in random.permutation(len(groups))
        ]
