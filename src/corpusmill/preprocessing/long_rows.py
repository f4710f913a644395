"""Choosing `max_length`, and counting the rows of each split that do not fit it."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.defaults import default_max_length
from corpusmill.objectives.question_answering import QuestionAnswering
from corpusmill.objectives.question_answering.passages import misfits
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.preprocessing.long_turns import measure_turns
from corpusmill.recipe import Recipe
from corpusmill.tokenizer import limits
from corpusmill.tokenizer.encoding import decode, length_limit
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.tokenizer.tokenized import check_tokenizer
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    pass

_EXAMPLE_CHARACTERS = 200


def refuse_impossible_length(recipe: Recipe, base_tokenizer: Any, config: Any) -> None:
    assert recipe.model
    wanted = recipe.model.max_length
    if not wanted or limits.can_grow(recipe.model.config, config):
        return
    limit = limits.position_limit(config)
    if base_tokenizer is not None:
        limit = limits.input_limit(base_tokenizer, config)
    if limit and wanted > limit:
        other = "choose a base that takes more"
        if recipe.model.config:
            other = f"raise `{next(iter(limits.positions_for(wanted, config)))}` in `model.config`"
        raise InputError(
            f"model.max_length: {wanted} is more than the {limit} tokens that this model takes. "
            f"Lower it, leave it out, or {other}."
        )


class LongRows:
    """Measures rows as the model gets them. Its results are JSON, for `report.lengths`."""

    def __init__(self, recipe: Recipe, data: PreparedData, tokenizer: Any) -> None:
        self._recipe, self._data, self._tokenizer = recipe, data, tokenizer
        self._task = recipe.objective
        self._translates = issubclass(self._task, Seq2Seq)
        self.longest_target: tuple[str, int] | None = None
        """The corpus and number of that training row, once `count` has seen them."""
        self.longest_target_tokens = 0

    def max_length(self, config: Any, base_export: ExportConfig | None) -> int:
        model, task = self._recipe.model, self._task
        assert model
        if base_export and not self._recipe.train and model.max_length == base_export.max_length:
            return length_limit(self._tokenizer, config, model.max_length)
        if model.max_length:
            limit = limits.input_limit(self._tokenizer, config) if base_export else None
            return min(model.max_length, limit or model.max_length)
        usual = default_max_length(task, self._tokenizer, config)
        if task.cuts_long_rows() and limits.can_grow(model.config, config):
            return self._room_for_training_rows(usual)
        return usual

    def count(self, split: str, max_length: int) -> list[dict[str, Any]]:
        """An entry for each corpus with rows in the split; none for a task that cuts nothing."""
        entries: dict[str, dict[str, Any]] = {}
        if issubclass(self._task, CausalLM):
            return self._count_responses(split, max_length)
        if issubclass(self._task, QuestionAnswering):
            return self._count_questions(split, max_length)
        if not self._task.cuts_long_rows():
            return []
        for corpus, rows in self._rows(split):
            entry = entries.setdefault(corpus, {"corpus": corpus, "split": split, "rows": 0})
            kept = np.ones(len(rows), bool)
            if self._translates:
                kept = ~self._long_targets(rows, entry, max_length)
            # A training or validation row that is dropped is not cut as well.
            inputs = self._inputs(rows if split == "test" else rows.filter(kept))
            counter = self._counter(corpus, "source")
            cut = int(counter.too_long(inputs, max_length).sum()) if inputs else 0
            entry["cut_inputs"] = entry.get("cut_inputs", 0) + cut
            entry["rows"] += len(rows)
        return list(entries.values())

    def _count_responses(self, split: str, max_length: int) -> list[dict[str, Any]]:
        """A chat loses single responses, so here those are counted in place of rows."""
        check_tokenizer(self._tokenizer, "eos")
        entries: dict[str, dict[str, Any]] = {}
        rows_before: Counter[str] = Counter()
        for corpus, rows in self._rows(split):
            first = {"corpus": corpus, "split": split, "unit": "responses"}
            entry = entries.setdefault(corpus, first | {"rows": 0, "long_targets": 0})
            for row, response, fits in measure_turns(rows, self._tokenizer, max_length):
                entry["rows"] += 1
                entry["long_targets"] += not fits
                if not fits and "example" not in entry:
                    entry["example"] = decode(self._tokenizer, [response])[0][:_EXAMPLE_CHARACTERS]
                if fits and split == "train" and len(response) > self.longest_target_tokens:
                    self.longest_target_tokens = len(response)
                    self.longest_target = corpus, rows_before[corpus] + row
            rows_before[corpus] += len(rows)
        return [entry for entry in entries.values() if entry["rows"]]

    def _count_questions(self, split: str, max_length: int) -> list[dict[str, Any]]:
        """A context is read in windows, but a question can be cut and an answer can be too long."""
        check_tokenizer(self._tokenizer)
        entries: dict[str, dict[str, Any]] = {}
        for corpus, rows in self._rows(split):
            counts = {"rows": 0, "cut_inputs": 0, "long_targets": 0, "inputs": "questions"}
            entry = entries.setdefault(corpus, {"corpus": corpus, "split": split, **counts})
            cut, lost = misfits(rows, self._tokenizer, max_length)
            entry["rows"] += len(rows)
            entry["cut_inputs"] += int((cut if split == "test" else cut & ~lost).sum())
            entry["long_targets"] += int(lost.sum())
            if lost.any():
                answer = rows["answers"][int(lost.argmax())].as_py()[0]["text"]
                entry.setdefault("example", answer[:_EXAMPLE_CHARACTERS])
        return list(entries.values())

    def _long_targets(self, rows: pa.Table, entry: dict[str, Any], max_length: int) -> np.ndarray:
        counter = self._counter(entry["corpus"], "target")
        texts = rows["target"]
        if entry["split"] != "train":
            long = counter.too_long([texts], max_length)
        else:
            counts = counter.measure([texts], max_length, self.longest_target_tokens)
            long = counts > max_length
            counts[long] = 0
            if counts.max(initial=0) > self.longest_target_tokens:
                self.longest_target_tokens = int(counts.max())
                self.longest_target = entry["corpus"], entry["rows"] + int(counts.argmax())
        entry["long_targets"] = entry.get("long_targets", 0) + int(long.sum())
        if long.any():
            entry.setdefault("example", texts[int(long.argmax())].as_py()[:_EXAMPLE_CHARACTERS])
        return long

    def _room_for_training_rows(self, usual: int) -> int:
        """The positions for a new model: the usual number, doubled until its rows fit."""
        room = usual
        for corpus, rows in self._rows("train"):
            sides = {"source": self._inputs(rows)}
            sides |= {"target": [rows["target"]]} if self._translates else {}
            for side, columns in sides.items():
                counter = self._counter(corpus, side)
                while (
                    room < limits.DEFAULT_CEILING
                    and columns
                    and counter.too_long(columns, room).any()
                ):
                    room = min(2 * room, limits.DEFAULT_CEILING)
        return room

    def _rows(self, split: str) -> Iterator[tuple[str, pa.Table]]:
        shards = self._data.shards(split) if self._recipe.train or split == "test" else []
        pipes = {corpus: self._recipe.pipe(corpus) for corpus in self._data.corpora}
        with progress.track(f"Measuring the {split} rows", len(shards)) as show:
            for done, shard in enumerate(shards, start=1):
                rows = roles_only(read_shard(shard.path))
                yield shard.corpus, pipes[shard.corpus].infer(rows) if split == "test" else rows
                show(done, "shards")

    def _inputs(self, rows: pa.Table) -> list[pa.ChunkedArray]:
        """Empty unless they are one text or a pair, and the task cuts them."""
        columns = [rows[role] for role in self._task.inputs_in(rows)]
        plain = len(columns) <= 2 and all(pa.types.is_string(each.type) for each in columns)
        return columns if plain and self._task.cuts_long_rows() else []

    def _counter(self, corpus: str, side: str) -> TokenCounter:
        languages = self._recipe.data[corpus].languages
        return TokenCounter(self._tokenizer, side, languages, self._translates)
