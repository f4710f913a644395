"""The model's answer for each row of a table, as the cells of the columns that are added."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.api.tables.cells import json_text
from corpusmill.api.tables.rows import Rows
from corpusmill.corpora.reader import Values, chunks
from corpusmill.inference import predictor as predicting
from corpusmill.inference.inputs import Record
from corpusmill.inference.predictor import Predictor
from corpusmill.objectives.common.base import Answer
from corpusmill.utils.errors import InputError

_BATCH_ROWS = 512


class Answers:
    def __init__(
        self,
        predictor: Predictor,
        corpus: str,
        *,
        flat: bool,
        by_word: bool,
        has_tools: bool = False,
    ) -> None:
        """With `flat`, each class's probability has a column, and calls are JSON text.

        With `by_word`, a row is a word. With `has_tools`, some row offers the model tools.
        """
        self._predictor, self._corpus, self._flat = predictor, corpus, flat
        self.counts: Counter[str] = Counter()
        """How many rows were `empty`, `truncated` and `abstained` on."""
        # The columns must be known before the first row, and only an answer tells a task's keys.
        [sample] = self._predict([predictor.shape.sample()])
        self._has_calls = has_tools or "tool_calls" in sample
        self.names = list(self._cells(_word_answers(sample)[0] if by_word else sample))
        self._dimensions = len(sample["prediction"]) if predictor.config.gives_vectors else None

    def column(self, name: str, cells: Sequence[dict[str, Any]]) -> Values:
        """One of `names`, from the cells of some rows."""
        values = [each.get(name) for each in cells]
        if name == "prediction" and self._dimensions:
            return pa.array(values, pa.list_(pa.float32(), self._dimensions))
        return values

    def of(self, batches: Iterable[Rows]) -> Iterator[dict[str, Any]]:
        """The cells for each row, in order. A row with an empty input has none."""
        for by_word, run in groupby(batches, lambda rows: rows.sentences is not None):
            if by_word:
                answers = self._of_words(run)
            else:
                answers = self._each(chain.from_iterable(rows.inputs for rows in run))
            for answer in answers:
                if answer is None:
                    self.counts["empty"] += 1
                    yield {}
                    continue
                self.counts["truncated"] += bool(answer.get("truncated"))
                self.counts["abstained"] += bool(answer.get("abstain"))
                yield self._cells(answer)

    def _each(self, inputs: Iterable[Record | None]) -> Iterator[Answer | None]:
        for batch in chunks(inputs, _BATCH_ROWS):
            answers = iter(self._predict([each for each in batch if each]))
            yield from (next(answers) if each else None for each in batch)

    def _of_words(self, batches: Iterable[Rows]) -> Iterator[Answer | None]:
        rows = (
            ((each.file, number), given)
            for each in batches
            for number, given in zip(each.sentences or (), each.inputs, strict=True)
        )
        sentences = ([given for _, given in run] for _, run in groupby(rows, lambda row: row[0]))
        for batch in chunks(sentences, _BATCH_ROWS):
            words = [[" ".join(row["tokens"]) for row in each if row] for each in batch]
            answers = self._each({"tokens": each} if each else None for each in words)
            for sentence, own_words, answer in zip(batch, words, answers, strict=True):
                tagged = _word_answers(answer) if answer else []
                if len(tagged) != len(own_words):
                    raise InputError(
                        "This model's transforms split or join words, so it has no tag for each "
                        "row. Give it a table with one sentence a row."
                    )
                remaining = iter(tagged)
                yield from (next(remaining) if row else None for row in sentence)

    def _predict(self, inputs: list[Record]) -> list[Answer]:
        with _without_warnings():
            return self._predictor.predict(inputs, self._corpus)

    def _cells(self, answer: Answer) -> dict[str, Any]:
        cells = dict(answer)
        if self._predictor.config.gives_vectors:
            cells["prediction"] = np.array(cells["prediction"], np.float32)  # An eighth as large.
            del cells["tokens"]
        probabilities = cells.pop("probabilities", None)
        if "abstain" in cells:
            # Whoever reads only `prediction` must not take a guess for an answer.
            cells["best_guess"] = cells["prediction"] if cells["abstain"] else None
            if cells["abstain"]:
                cells["prediction"] = None
        if self._has_calls:
            calls = cells.pop("tool_calls", [])
            # Parquet would give each call the arguments of all the others, as nulls.
            cells["tool_calls"] = json_text(calls) if self._flat else calls
            cells["malformed_call"] = cells.pop("malformed_call", False)
        cells["truncated"] = cells.pop("truncated", False)
        if probabilities and self._flat:
            cells |= {f"probability_{name}": probabilities[name] for name in sorted(probabilities)}
        elif probabilities:
            cells["probabilities"] = probabilities
        return cells


def _word_answers(answer: Answer) -> list[Answer]:
    pairs = zip(answer["tags"], answer["scores"], strict=True)
    return [{"prediction": tag, "score": score} for tag, score in pairs]


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The predictor warns of truncated inputs in every batch. A table marks and counts them."""
    level = predicting.logger.level
    predicting.logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        predicting.logger.setLevel(level)
