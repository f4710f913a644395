"""Choosing `max_length`, and counting the rows of each split that do not fit it."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from corpusmill.data.prepared import COLLECTION, PreparedData
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import hf
from corpusmill.objectives.common.overflow import Overflow
from corpusmill.objectives.text_classification import TextClassification, long_rows
from corpusmill.recipe import Recipe
from corpusmill.tokenizer import limits
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.tokenizer.tokenized import check_tokenizer
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError

_EXAMPLE_CHARACTERS = 200


def refuse_impossible_length(
    recipe: Recipe, base_tokenizer: "hf.Tokenizer | None", config: hf.Config
) -> None:
    assert recipe.model
    wanted = recipe.model.max_length
    if not wanted or limits.can_add_positions(recipe.model.config, config):
        return
    limit = limits.position_limit(config)
    if base_tokenizer is not None:
        limit = limits.input_limit(base_tokenizer, config)
    if limit and wanted > limit:
        alternative = "choose a base that takes more"
        if recipe.model.config:
            key = next(iter(limits.positions_for(wanted, config)))
            alternative = f"raise `{key}` in `model.config`"
        raise InputError(
            f"model.max_length: {wanted} is more than the {limit} tokens that this model takes. "
            f"Lower it, leave it out, or {alternative}."
        )


class LongRows:
    """Measures rows as the model gets them. Its results are JSON, for `report.lengths`."""

    def __init__(self, recipe: Recipe, data: PreparedData, tokenizer: hf.Tokenizer) -> None:
        self._recipe, self._data, self._tokenizer = recipe, data, tokenizer
        self._task = recipe.objective
        self.longest_target: tuple[str, int] | None = None
        """The corpus and row number of the longest training target that fits. `count` sets it."""
        self.longest_target_tokens = 0

    def max_length(self, config: hf.Config, base_export: ExportConfig | None) -> int:
        model, task = self._recipe.model, self._task
        assert model
        if base_export and not self._recipe.train and model.max_length == base_export.max_length:
            return length_limit(self._tokenizer, config, model.max_length)
        if model.max_length:
            limit = limits.input_limit(self._tokenizer, config) if base_export else None
            return min(model.max_length, limit or model.max_length)
        default = task.default_max_length(self._tokenizer, config)
        if task.cuts_long_rows() and limits.can_add_positions(model.config, config):
            return self._length_for_training_rows(default)
        return default

    def count(self, split: str, max_length: int) -> list[dict[str, Any]]:
        """An entry for each corpus with rows in the split; none for a task that cuts nothing."""
        if not self._task.can_lose_text:
            return []
        if self._task.required_tokens:
            check_tokenizer(self._tokenizer, *self._task.required_tokens)
        entries: dict[str, dict[str, Any]] = {}
        rows_before: Counter[str] = Counter()
        for corpus, rows in self._rows(split):
            longest = self.longest_target_tokens if split == "train" else max_length
            found = self._overflow(rows, self._counter(corpus), max_length, longest)
            entry = entries.setdefault(corpus, {"corpus": corpus, "split": split, "rows": 0})
            _add_counts(entry, found)
            tokens, row = found.longest_target
            if tokens > longest:
                self.longest_target_tokens = tokens
                self.longest_target = corpus, rows_before[corpus] + row
            rows_before[corpus] += len(rows)
        return [entry for entry in entries.values() if entry["rows"]]

    def _overflow(
        self, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        task = self._task
        if issubclass(task, TextClassification) and long_rows.stride_for(self._recipe) is not None:
            texts = [rows[role] for role in task.inputs_in(rows)]
            return long_rows.find_overflow(texts, counter, max_length)
        return task.find_overflow(rows, counter, max_length, longest)

    def _length_for_training_rows(self, length: int) -> int:
        """The positions for a new model: `length`, doubled until the training rows fit."""
        for corpus, rows in self._rows("train"):
            while length < limits.MAX_AUTO_LENGTH:
                found = self._task.find_overflow(rows, self._counter(corpus), length, length)
                flags = found.cut_inputs, found.long_targets
                if not any(each is not None and each.any() for each in flags):
                    break
                length = min(2 * length, limits.MAX_AUTO_LENGTH)
        return length

    def _rows(self, split: str) -> Iterator[tuple[str, pa.Table]]:
        is_scored = split in ("test", COLLECTION)
        shards = self._data.shards(split) if self._recipe.train or is_scored else []
        pipes = {corpus: self._recipe.pipe(corpus) for corpus in self._data.corpora}
        with progress.track(f"Measuring the {split} rows", len(shards)) as show:
            for done, shard in enumerate(shards, start=1):
                rows = roles_only(read_shard(shard.path))
                # These are stored raw, so the transforms still have to run on them.
                rows = pipes[shard.corpus].infer(rows) if is_scored else rows
                if split == COLLECTION:  # A task measures a document as part of a pair.
                    rows = rows.add_column(0, "query", pa.repeat("", len(rows)))
                if len(rows):
                    yield shard.corpus, rows
                show(done, "shards")

    def _counter(self, corpus: str) -> TokenCounter:
        return TokenCounter(self._tokenizer, languages=self._recipe.data[corpus].languages)


def _add_counts(entry: dict[str, Any], found: Overflow) -> None:
    cut, dropped = found.cut_inputs, found.long_targets
    # A training or validation row that is dropped does not count as cut too.
    if cut is not None and dropped is not None and entry["split"] != "test":
        cut = cut & ~dropped
    size = 0
    for name, flags in (("long_targets", dropped), ("cut_inputs", cut)):
        if flags is not None:
            entry[name] = entry.get(name, 0) + int(flags.sum())
            size = len(flags)
    entry["rows"] += size
    entry |= found.wording
    if dropped is not None and dropped.any():
        entry.setdefault("example", found.example[:_EXAMPLE_CHARACTERS])
