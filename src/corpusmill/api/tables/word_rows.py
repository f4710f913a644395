"""Finding the sentences in a tagger's table that has one word in each row."""

from collections.abc import Sequence

from corpusmill.corpora.columns import sentence_column, values_of
from corpusmill.corpora.converting.values import as_list, as_text
from corpusmill.corpora.reader import Batch
from corpusmill.corpora.sources import DataSource
from corpusmill.corpora.tagging.word_rows import holds_lists
from corpusmill.inference.inputs import Record
from corpusmill.utils.errors import InputError


class Sentences:
    """Numbers the sentences of one file. Its first rows decide whether each row is a word."""

    def __init__(self, source: DataSource) -> None:
        self._source = source
        self._named = source.options.columns or {}
        self._has_word_rows: bool | None = None
        self._number, self._id, self._next_line = 0, "", 0

    def numbers(self, batch: Batch, inputs: Sequence[Record | None]) -> list[int] | None:
        """The sentence of each row, or None if the rows are no single words."""
        is_first = self._has_word_rows is None
        if is_first and any(inputs):
            self._has_word_rows = self._are_words(batch, [each for each in inputs if each])
        if not self._has_word_rows:
            return None
        column = self._named.get("sentence_id", sentence_column(batch.names))
        ids = [None] * len(inputs) if column is None else as_list(values_of(column, batch, batch))
        numbers = []
        for line, cell, given in zip(as_list(batch.lines), ids, inputs, strict=True):
            # An id may be written only in the first row that it applies to.
            sentence_id = as_text(cell).strip() or self._id
            is_gap = column is None and (given is None or line != self._next_line)
            if is_gap or sentence_id != self._id:
                self._number += 1
            self._id, self._next_line = sentence_id, line + 1
            numbers.append(self._number)
        if is_first and column is None and numbers[0] == numbers[-1]:
            raise InputError.at(
                self._source.name,
                None,
                "each row has one word, and nothing marks the sentences. Name the column that "
                "numbers them with `--column sentence_id=NAME`, or put a blank row after each.",
            )
        return numbers

    def _are_words(self, batch: Batch, inputs: Sequence[Record]) -> bool:
        if "tokens" not in inputs[0] or "text" in inputs[0]:
            return False
        if holds_lists(as_list(values_of(self._named.get("tokens", "tokens"), batch, batch))[:1]):
            return False
        single = sum(len(each["tokens"]) == 1 for each in inputs)
        return single > 1 and 20 * (len(inputs) - single) <= single
