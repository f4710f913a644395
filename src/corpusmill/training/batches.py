"""Training batches. Each depends only on its step's number, so a run can resume at any step."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.languages import Languages
from corpusmill.data.shards import count_rows, read_shard
from corpusmill.models import hf
from corpusmill.objectives.common.base import Example, Objective
from corpusmill.objectives.common.in_batch import InBatchObjective
from corpusmill.objectives.text_classification.long_rows import WINDOWS
from corpusmill.objectives.text_classification.telling_windows import TellingWindows
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.training.mixing import Mix
from corpusmill.training.teacher import Teacher, with_outputs
from corpusmill.transforms.columns import with_column
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError

# A window is the stretch of an epoch that is held in memory, encoded. Both limits apply.
_WINDOW_ROWS = 50_000
_WINDOW_TOKENS = 2_000_000
_SAMPLE_ROWS = 2000
_ROWS_TO_COUNT_WORDS = 5000
_PLAIN_TARGET = "_target_without_noise"


@dataclass(frozen=True)
class Batch:
    examples: list[Example]
    mean_loss_terms: float
    """The mean over the window's batches. Dividing by it gives every loss term the same weight."""


class CorpusRows:
    """Random access to one corpus's rows, across its shards. Row numbers must be ascending."""

    def __init__(
        self,
        shards: Sequence[Path],
        pipe: Pipe,
        languages: Languages | None,
        teacher: Teacher | None = None,
    ) -> None:
        self.pipe = pipe
        self.languages = languages
        self._teacher = teacher
        self._shards = shards
        self._bounds = np.cumsum([0, *map(count_rows, shards)])
        self._chosen: np.ndarray | None = None

    def __len__(self) -> int:
        return int(self._bounds[-1]) if self._chosen is None else len(self._chosen)

    def only(self, numbers: np.ndarray) -> "CorpusRows":
        """A corpus of just these rows. Their numbers ascend, and may repeat."""
        subset = copy.copy(self)
        subset._chosen = numbers
        return subset

    def take(self, numbers: np.ndarray) -> pa.Table:
        return pa.concat_tables(read_shard(path).take(at) for path, at in self._locate(numbers))

    def for_training(self, numbers: np.ndarray, seeds: np.ndarray) -> pa.Table:
        """The rows with noise applied, and with the teacher's outputs if there is one."""
        rows = self.pipe.noise(self.take(numbers), seeds).rows
        if self._teacher is None or not len(rows):
            return rows
        # A cache of whole shards is no use with noise, or if only a few of their rows are chosen.
        if self.pipe.is_random or self._chosen is not None:
            return with_outputs(rows, self._teacher.outputs(rows))
        cached = [self._teacher.outputs_for_shard(path)[at] for path, at in self._locate(numbers)]
        return with_outputs(rows, np.concatenate(cached))

    def rows_whose_targets_fit(
        self,
        numbers: np.ndarray,
        seeds: np.ndarray,
        too_long: Callable[[pa.ChunkedArray], np.ndarray],
    ) -> pa.Table:
        """The rows whose targets fit, with noise applied unless it would make a target too long.

        The rows that are dropped thus do not depend on chance, and match the report's count.
        """
        rows = self.take(numbers)
        fits = ~too_long(rows["target"])
        rows = rows.append_column(_PLAIN_TARGET, rows["target"]).filter(fits)
        if not len(rows):
            return rows
        rows = self.pipe.noise(rows, seeds[fits]).rows
        targets = pc.if_else(too_long(rows["target"]), rows[_PLAIN_TARGET], rows["target"])
        return with_column(rows, "target", targets)

    def _locate(self, numbers: np.ndarray) -> list[tuple[Path, np.ndarray]]:
        if self._chosen is not None:
            numbers = self._chosen[numbers]
        cuts = np.searchsorted(numbers, self._bounds)
        shards = zip(self._shards, self._bounds, cuts, cuts[1:], strict=False)
        return [(path, numbers[i:j] - first) for path, first, i, j in shards if i < j]


@dataclass(frozen=True)
class Encoder:
    """Turns rows into the objective's examples."""

    objective: Objective
    tokenizer: hf.Tokenizer
    max_length: int
    training_corpora: Sequence[CorpusRows] = ()
    """From these it learns which windows of a classifier's long rows to train on."""

    def __call__(self, rows: pa.Table, corpus: CorpusRows) -> list[Example]:
        if not len(rows):
            return []
        return self.objective.encode(rows, self.tokenizer, corpus.languages, self.max_length)

    def with_noise(self, corpus: CorpusRows, rows: np.ndarray, seeds: np.ndarray) -> list[Example]:
        if isinstance(self.objective, InBatchObjective):
            identified = self.objective.identify(corpus.take(rows))
            return self(corpus.pipe.noise(identified, seeds).rows, corpus)
        if not (self.objective.drops_long_targets and corpus.pipe.is_random):
            return self(corpus.for_training(rows, seeds), corpus)
        counter = TokenCounter(self.tokenizer, "target", corpus.languages, translates=True)

        def too_long(targets: pa.ChunkedArray) -> np.ndarray:
            return counter.too_long([targets], self.max_length)

        return self(corpus.rows_whose_targets_fit(rows, seeds, too_long), corpus)

    def sample(self, corpora: Sequence[CorpusRows], size: int) -> list[Example]:
        """The examples of about `size` evenly spaced rows, without the transforms' noise."""
        examples = []
        for corpus, rows in zip(corpora, _evenly_spaced(corpora, size), strict=True):
            examples += self(corpus.take(rows), corpus)
        return self.objective.corrupt(examples, self.tokenizer, np.random.default_rng(0))

    def with_few_windows(
        self, examples: list[Example], random: np.random.Generator
    ) -> list[Example]:
        return [self._telling.draw(each, random) if WINDOWS in each else each for each in examples]

    def for_head_fitting(self, examples: list[Example]) -> list[Example]:
        """Long rows become plain examples of single windows."""
        random, plain = np.random.default_rng(0), []
        for each in examples:
            plain += self._telling.best_and_other(each, random) if WINDOWS in each else [each]
        return plain

    @cached_property
    def _telling(self) -> TellingWindows:
        sample = self.sample(self.training_corpora, _ROWS_TO_COUNT_WORDS)
        return TellingWindows(sample, len(self.tokenizer))


def _evenly_spaced(corpora: Sequence[CorpusRows], size: int) -> list[np.ndarray]:
    stride = math.ceil(sum(map(len, corpora)) / size)
    return [np.arange(0, len(corpus), stride) for corpus in corpora]


def group_by_tokens(lengths: np.ndarray, count: int) -> list[np.ndarray]:
    """Positions in `count` non-empty groups of similar length and near-equal token totals."""
    order = np.argsort(lengths, kind="stable")
    if len(order) < count:
        return [order[[number % len(order)]] for number in range(count)]
    totals = np.cumsum(lengths[order])
    wanted = np.searchsorted(totals, totals[-1] * np.arange(1, count) / count, side="right")
    # Make the cut points strictly increasing, so that no group is empty.
    offsets = np.arange(1, count)
    cuts = np.maximum.accumulate(np.clip(wanted - offsets, 0, len(order) - count)) + offsets
    return np.split(order, cuts)


class Batches:
    """Cuts an epoch into windows, and each window's rows, noised and encoded, into batches.

    Every window has the same number of batches, estimated from a sample, so the run's length is
    known beforehand even though noise, packing and long rows change the number of examples.
    """

    def __init__(
        self,
        corpora: Sequence[CorpusRows],
        weights: Sequence[int] | None,
        encoder: Encoder,
        *,
        batch_size: int | None,
        seed: int,
    ) -> None:
        self._corpora = corpora
        self._encoder = encoder
        self._seed = seed
        self._mix = Mix([len(corpus) for corpus in corpora], weights, seed)
        self._rows = sum(map(len, corpora))
        self.sample = encoder.sample(corpora, _SAMPLE_ROWS)
        if not self.sample:
            raise InputError("data: The training rows hold nothing to learn. Check `columns`.")
        scale = self._rows / sum(map(len, _evenly_spaced(corpora, _SAMPLE_ROWS)))
        tokens = sum(map(encoder.objective.length, self.sample))
        default = encoder.objective.default_batch_size(tokens / len(self.sample))
        self.batch_size = batch_size or default
        needed = max(self._rows / _WINDOW_ROWS, tokens * scale / _WINDOW_TOKENS)
        self._windows = min(self._rows, math.ceil(needed))
        examples = round(len(self.sample) * scale)
        self.steps_per_window = math.ceil(examples / self._windows / self.batch_size)
        self._current: tuple[int, list[Batch]] = (-1, [])
        noisy = any(corpus.pipe.is_random for corpus in corpora)
        self._epochs_equal = self._windows == 1 and weights is None and not noisy
        self._every_epoch: list[Example] | None = None

    @property
    def steps_per_epoch(self) -> int:
        return self._windows * self.steps_per_window

    def all_examples(self) -> list[Example] | None:
        """All examples, before `corrupt`; None unless every epoch is the same single window."""
        if self._epochs_equal and self._every_epoch is None:
            self._every_epoch = self._encode(0)
        return self._every_epoch

    def __getitem__(self, step: int) -> Batch:
        window, place = divmod(step, self.steps_per_window)
        if self._current[0] != window:
            self._current = -1, []  # Free the old window before building the next.
            self._current = window, self._fill(window)
        return self._current[1][place]

    def _encode(self, window: int) -> list[Example]:
        start, stop = (edge * self._rows // self._windows for edge in (window, window + 1))
        examples = []
        for draw in self._mix.draw(start, stop):
            corpus, order = self._corpora[draw.corpus], np.argsort(draw.rows, kind="stable")
            examples += self._encoder.with_noise(corpus, draw.rows[order], draw.seeds[order])
        return examples

    def _fill(self, window: int) -> list[Batch]:
        objective, random = self._encoder.objective, np.random.default_rng([self._seed, window])
        # The examples are copied, so that `corrupt` cannot change those kept for the next epoch.
        examples = [dict(example) for example in self.all_examples() or ()] or self._encode(window)
        examples = objective.corrupt(examples, self._encoder.tokenizer, random)
        examples = self._encoder.with_few_windows(examples, random)
        if not examples:
            raise InputError(
                "transforms: The filters listed after the noise dropped every row. "
                "Loosen them, or list them before it."
            )
        # Shuffle before sorting by length, because files are often grouped by label.
        examples = [examples[i] for i in random.permutation(len(examples))]
        if isinstance(objective, InBatchObjective):
            # A batch holds its examples' negatives, so it stays a random draw of a fixed size.
            lengths = np.ones(len(examples), np.int64)
        else:
            # Input length breaks ties in total length, so neither side of a pair is padded much.
            examples.sort(key=lambda example: len(example["input_ids"]))
            lengths = np.array([objective.length(example) for example in examples])
        groups = group_by_tokens(lengths, self.steps_per_window)
        mean_terms = sum(map(objective.loss_terms, examples)) / min(len(groups), len(examples))
        return [
            Batch([examples[i] for i in groups[number]], mean_terms)
            for number in random.permutation(len(groups))
        ]
