"""Rows as a decoder reads them: token ids, each labelled with the token that follows it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.models import hf
from corpusmill.objectives.causal_lm.turns import Turn, encode_turns, group_by_prefix
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.language_model import unknown_bytes
from corpusmill.objectives.common.merging import Block, cut, merge
from corpusmill.objectives.common.overflow import Overflow
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.tokenizer.chat import Chat, conversation_in, tools_in
from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.tokenized import surrounding_ids, token_ids, tokenize

_ROWS_AT_ONCE = 500


class ScoredRow(NamedTuple):
    examples: list[Example]
    unknown_bytes: int
    truncated: bool = False
    """Whether a response was scored without the start of its prompt."""


def is_plain(rows: pa.Table) -> bool:
    """Whether the rows are plain text, rather than instructions or chats."""
    return not {"messages", "source"} & set(rows.column_names)


class RowEncoder:
    def __init__(self, tokenizer: hf.Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._bos = surrounding_ids(tokenizer)[0]
        self._eos = [tokenizer.eos_token_id]
        # Without a start token, a text's first token follows the end of the text before it.
        self._opening = self._bos or self._eos

    @cached_property
    def chat(self) -> Chat:
        return Chat(self._tokenizer)

    def blocks(self, texts: list[str], how: str, limit: int) -> list[Example]:
        rows = [self._bos + self._with_eos(ids) for ids in token_ids(self._tokenizer, texts)]
        if how != "concat":
            opening = [] if self._bos else self._opening
            chunks = (opening + chunk for ids in rows for chunk in cut(ids, limit - len(opening)))
            rows = [chunk for chunk in chunks if len(chunk) > 1]
        return [_labelled(block) for block in merge(rows, how, limit) if len(block) > 1]

    def texts(self, texts: list[str], limit: int) -> list[ScoredRow]:
        """Each text by itself, with every token scored."""
        rows = []
        for text in tokenize(self._tokenizer, texts):
            ids = np.array(self._opening + self._with_eos(text.ids.tolist()))
            scored = np.arange(len(ids)) >= len(self._opening)
            unknown = unknown_bytes(text, np.ones(len(text.ids), bool), self._tokenizer)
            rows.append(ScoredRow(_windows(_shifted(ids, scored), limit), unknown))
        return rows

    def turns(self, rows: pa.Table) -> list[list[Turn]]:
        return encode_turns(rows.to_pylist(), self.chat, self._tokenizer, self._opening)

    def responses(self, rows: pa.Table, limit: int) -> list[Example]:
        """The responses to learn: those that fit whole, after their whole prompt."""
        return [
            _sequence(run, scored_only=False)
            | {
                "longest_response": max(len(turn.response) for turn in run),
                "end_id": run[-1].response[-1],
            }
            for turns in self.turns(rows)
            for run in group_by_prefix([turn for turn in turns if turn.length <= limit])
        ]

    def long_responses(self, rows: pa.Table, limit: int) -> Overflow:
        """Encodes as training does, so a conversation that the chat template refuses fails here."""
        if is_plain(rows):
            return Overflow()
        too_long, example, longest = [], "", (0, 0)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            for row, turns in enumerate(self.turns(rows.slice(start, _ROWS_AT_ONCE)), start):
                for turn in turns:
                    too_long.append(turn.length > limit)
                    if turn.length > limit:
                        example = example or decode(self._tokenizer, [turn.response])[0]
                    elif len(turn.response) > longest[0]:
                        longest = len(turn.response), row
        return Overflow(None, np.array(too_long, bool), example, longest, {"unit": "responses"})

    def dialogues(self, rows: pa.Table, limit: int) -> list[ScoredRow]:
        """Every response is scored, so that models with different limits face the same text."""
        found = []
        for turns in self.turns(rows):
            runs = group_by_prefix([turn for turn in turns if turn.length <= limit])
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
        return [self.chat.prompt(conversation_in(row), tools_in(row)) for row in rows.to_pylist()]

    def turn_prompts(self, rows: pa.Table) -> list[list[str]]:
        """For each row, the prompt of each response."""
        turns = (self.chat.turns(conversation_in(row), tools_in(row)) for row in rows.to_pylist())
        return [[prompt for prompt, _ in row] for row in turns]

    def prompts(self, texts: list[str], *, plain: bool) -> list[list[int]]:
        prompts = token_ids(self._tokenizer, texts)
        if plain:
            return [self._opening + ids for ids in prompts]
        return [ids or self._opening for ids in prompts]

    def _with_eos(self, ids: list[int]) -> list[int]:
        return ids if ids[-1:] == self._eos else ids + self._eos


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
