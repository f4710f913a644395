"""The part of an answer that no further token can change, and that may therefore be streamed."""

import re
from collections.abc import Sequence

from corpusmill.models import hf
from corpusmill.tokenizer.chat import Chat, conversation_in
from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.tokenized import token_ids

_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
_TAG_AT_END = re.compile(r"<([\w:]+)>\s*\Z")
# An answer loses an empty `<think></think>` at its start.
_START_OF_EMPTY_TAG = re.compile(r"<[\w:]*(>\s*(</?[\w:]*)?)?")


class PartialAnswer:
    def __init__(self, tokenizer: hf.Tokenizer, chat: Chat, prompt: str, with_calls: bool) -> None:
        self._tokenizer, self._chat = tokenizer, chat
        self._prompt, self._with_calls = prompt, with_calls
        [(_, response)] = chat.turns(conversation_in({"source": "a", "target": "b"}))
        wrapping = token_ids(tokenizer, [response.before, response.after])
        self._before, self._after = decode(tokenizer, wrapping)
        self._awaited_tag = self._closing_of_reasoning()

    def settled(self, generated: list[int]) -> str:
        """Text that the answer starts with, however it goes on."""
        ids = self._without_last_bytes(generated)
        if self._awaited_tag and self._awaited_tag not in decode(self._tokenizer, [ids])[0]:
            return ""
        # A character whose bytes have not all come yet is decoded as U+FFFD.
        text = self._text_of(ids).rstrip("\ufffd")
        if self._before.startswith(text) or _START_OF_EMPTY_TAG.fullmatch(text):
            return ""
        text = without_start_of(text, [self._after])
        if self._with_calls:
            text = text[: self._chat.call_start(text)]
            if not text.strip(",; \n"):  # Before a call, these alone are taken for a separator.
                return ""
        return text.rstrip()

    def _text_of(self, ids: list[int]) -> str:
        return self._chat.reply_in(self._prompt, ids, with_calls=False).content

    def _without_last_bytes(self, ids: list[int]) -> list[int]:
        """SentencePiece decodes a run of bytes as a whole, so a later one can spoil them all."""
        end = len(ids)
        while end and _BYTE_TOKEN.fullmatch(
            str(self._tokenizer.convert_ids_to_tokens(ids[end - 1]))
        ):
            end -= 1
        return ids[:end]

    def _closing_of_reasoning(self) -> str | None:
        """A tag that the prompt opened is put before the answer, once the model has closed it."""
        if not (opened := _TAG_AT_END.search(self._prompt)):
            return None
        closing = f"</{opened[1]}>"
        [ids] = token_ids(self._tokenizer, [f"a{closing}b"])
        return closing if self._text_of(ids).startswith(f"<{opened[1]}>") else None


def without_start_of(text: str, markers: Sequence[str]) -> str:
    """The text without an ending that further characters could complete to one of `markers`."""
    longest = max(map(len, markers), default=0)
    for start in range(max(0, len(text) - longest), len(text)):
        if any(marker.startswith(text[start:]) for marker in markers):
            return text[:start]
    return text


def first_stop(text: str, stops: Sequence[str]) -> int | None:
    """Where the first of `stops` begins."""
    return min((text.index(stop) for stop in stops if stop in text), default=None)
