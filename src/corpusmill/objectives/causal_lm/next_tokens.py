"""Rows as a decoder reads them: token ids, each labelled with the token that follows it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.objectives.causal_lm.turns import Turn, encode_turns, sharing_a_sequence
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.language_model import unknown_bytes
from corpusmill.objectives.common.merging import Block, cut, merge
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.tokenizer.chat import Chat, conversation_in
from corpusmill.tokenizer.tokenized import frame_of, token_ids, tokenize


class ScoredRow(NamedTuple):
    examples: list[Example]
    unknown_bytes: int
    truncated: bool = False
    """Whether a response was scored without the start of its prompt."""


def is_plain(rows: pa.Table) -> bool:
    return not {"messages", "source"} & set(rows.column_names)


class NextTokens:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._head = frame_of(tokenizer)[0]
        self._end = [tokenizer.eos_token_id]
        # Without a start token, a text's first token follows the end of the text before it.
        self._opening = self._head or self._end

    @cached_property
    def chat(self) -> Chat:
        return Chat(self._tokenizer)

    def blocks(self, texts: list[str], how: str, limit: int) -> list[Example]:
        rows = [self._head + self._ended(ids) for ids in token_ids(self._tokenizer, texts)]
        if how != "concat":
            opening = [] if self._head else self._opening
            parts = (opening + part for ids in rows for part in cut(ids, limit - len(opening)))
            rows = [part for part in parts if len(part) > 1]
        return [_labelled(block) for block in merge(rows, how, limit) if len(block) > 1]

    def texts(self, texts: list[str], limit: int) -> list[ScoredRow]:
        """Each text by itself, with every token scored."""
        rows = []
        for pieces in tokenize(self._tokenizer, texts):
            ids = np.array(self._opening + self._ended(pieces.ids.tolist()))
            scored = np.arange(len(ids)) >= len(self._opening)
            unknown = unknown_bytes(pieces, np.ones(len(pieces.ids), bool), self._tokenizer)
            rows.append(ScoredRow(_windows(_shifted(ids, scored), limit), unknown))
        return rows

    def turns(self, rows: pa.Table) -> list[list[Turn]]:
        conversations = [conversation_in(row) for row in rows.to_pylist()]
        return encode_turns(conversations, self.chat, self._tokenizer, self._opening)

    def responses(self, rows: pa.Table, limit: int) -> list[Example]:
        """The responses to learn: those that fit whole, after their whole prompt."""
        return [
            _sequence(run, scored_only=False)
            | {
                "longest_response": max(len(turn.response) for turn in run),
                "end_id": run[-1].response[-1],
            }
            for turns in self.turns(rows)
            for run in sharing_a_sequence([turn for turn in turns if turn.length <= limit])
        ]

    def dialogues(self, rows: pa.Table, limit: int) -> list[ScoredRow]:
        """Every response is scored, so that models with different limits face the same text."""
        found = []
        for turns in self.turns(rows):
            runs = sharing_a_sequence([turn for turn in turns if turn.length <= limit])
            examples = [_sequence(run, scored_only=True) for run in runs]
            too_long = [turn for turn in turns if turn.length > limit]
            for turn in too_long:
                examples += _windows(_sequence([turn], scored_only=True), limit)
            unknown = sum(turn.unknown_bytes for turn in turns)
            found.append(ScoredRow(examples, unknown, truncated=bool(too_long)))
        return found

    def prompt_texts(self, rows: pa.Table) -> list[str]:
        if is_plain(rows):
            return list(rows["text"].to_pylist())
        return [self.chat.prompt(conversation_in(row)) for row in rows.to_pylist()]

    def prompts(self, rows: pa.Table) -> list[list[int]]:
        prompts = token_ids(self._tokenizer, self.prompt_texts(rows))
        return [self._opening + ids if is_plain(rows) else ids or self._opening for ids in prompts]

    def _ended(self, ids: list[int]) -> list[int]:
        return ids if ids[-1:] == self._end else ids + self._end


def _labelled(block: Block) -> Example:
    labels = np.array([*block[1:], IGNORED])
    labels[np.cumsum(block.row_lengths) - 1] = IGNORED
    return block.example() | {"labels": labels}


def _shifted(ids: np.ndarray, scored: np.ndarray) -> Example:
    return {"input_ids": ids[:-1], "labels": np.where(scored, ids, IGNORED)[1:]}


def _sequence(run: list[Turn], *, scored_only: bool) -> Example:
    ids = np.array(run[-1].prompt + run[-1].response)
    labelled = np.zeros(len(ids), bool)
    for turn in run:
        labelled[len(turn.prompt) : turn.length] = turn.scored if scored_only else True
    return _shifted(ids, labelled)


def _windows(example: Example, limit: int) -> list[Example]:
    ids, labels = example["input_ids"], example["labels"]
    return labelled_windows(ids, labels, limit, stride=limit // 2, causal=True)
