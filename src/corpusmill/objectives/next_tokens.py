"""Rows as a decoder reads them: token ids, each labelled with the token that follows it."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.objectives.base import IGNORED, Example
from corpusmill.objectives.chat import Chat, conversation_in
from corpusmill.objectives.language_model import unknown_bytes
from corpusmill.objectives.merging import merge
from corpusmill.objectives.pieces import frame_of, pieces_of, token_ids
from corpusmill.objectives.windows import labelled_windows


class ScoredRow(NamedTuple):
    examples: list[Example]
    unknown_bytes: int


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
        opening = [] if self._head or how == "concat" else self._opening
        blocks = (np.array(opening + ids) for ids in merge(rows, how, limit - len(opening)))
        return [{"input_ids": ids, "labels": _following(ids)} for ids in blocks if len(ids) > 1]

    def texts(self, texts: list[str], limit: int) -> list[ScoredRow]:
        """Each text by itself, with every token scored."""
        rows = []
        for pieces in pieces_of(self._tokenizer, texts):
            ids = np.array(self._opening + self._ended(pieces.ids.tolist()))
            scored = np.arange(len(ids)) >= len(self._opening)
            unknown = unknown_bytes(pieces, np.ones(len(pieces.ids), bool), self._tokenizer)
            rows.append(ScoredRow(_windows(ids, scored, limit), unknown))
        return rows

    def dialogues(self, rows: pa.Table, limit: int) -> list[ScoredRow]:
        """Whole conversations, in which only the responses are scored."""
        by_row = [self.chat.scored_texts(conversation_in(row)) for row in rows.to_pylist()]
        encoded = iter(pieces_of(self._tokenizer, [text for row in by_row for text, _ in row]))
        found = []
        for texts in by_row:
            examples, unknown = [], 0
            for (_, spans), pieces in zip(texts, encoded, strict=False):
                scored = pieces.within(spans)
                longest = max(tokens.stop - tokens.start for tokens in pieces.covering(spans))
                response = {"longest_response": longest, "end_id": int(pieces.ids[-1])}
                examples += [each | response for each in _windows(pieces.ids, scored, limit)]
                unknown += unknown_bytes(pieces, scored, self._tokenizer)
            found.append(ScoredRow(examples, unknown))
        return found

    def prompts(self, rows: pa.Table) -> list[list[int]]:
        if is_plain(rows):
            starts = token_ids(self._tokenizer, rows["text"].to_pylist())
            return [self._opening + ids for ids in starts]
        texts = [self.chat.prompt(conversation_in(row)) for row in rows.to_pylist()]
        return [ids or self._opening for ids in token_ids(self._tokenizer, texts)]

    def _ended(self, ids: list[int]) -> list[int]:
        return ids if ids[-1:] == self._end else ids + self._end


def _following(ids: np.ndarray) -> np.ndarray:
    return np.append(ids[1:], IGNORED)


def _windows(ids: np.ndarray, scored: np.ndarray, limit: int) -> list[Example]:
    labels = np.where(scored, ids, IGNORED)[1:]
    return labelled_windows(ids[:-1], labels, limit, stride=limit // 2, causal=True)
