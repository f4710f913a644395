"""Conversations as the text that a chat model reads, and where its own turns stand in it."""

import json
from os.path import commonprefix
from typing import Any

from corpusmill.errors import InputError
from corpusmill.objectives.pieces import Span, frame_of, token_ids

Messages = list[dict[str, str]]

ASSISTANT = "assistant"
_OTHER_ROLES = ("system", "developer", "user", "tool")
_PLAIN_TEMPLATE = (
    r"{% for message in messages %}"
    r"{{ message.role | capitalize ~ ':\n' ~ message.content }}"
    r"{{ (eos_token if message.role == 'assistant' else '') ~ '\n' }}"
    r"{% endfor %}"
    r"{{ 'Assistant:\n' if add_generation_prompt else '' }}"
)


def chat_template(tokenizer: Any) -> str:
    """The tokenizer's own, or else a plain one."""
    if tokenizer.chat_template:
        return str(tokenizer.get_chat_template())
    starts = tokenizer.bos_token_id in frame_of(tokenizer)[0]
    return "{{ bos_token }}" * starts + _PLAIN_TEMPLATE


def conversation_in(row: dict[str, Any]) -> Messages:
    if "messages" in row:
        return list(row["messages"])
    turns = {"user": row["source"], ASSISTANT: row.get("target")}
    return [{"role": role, "content": text} for role, text in turns.items() if text is not None]


def prompt_key(messages: Messages) -> str:
    """A conversation without the assistant's turns. One user turn equals the same `source`.

    Hold-out splits rest on this text, so it must never change.
    """
    turns = [message for message in messages if message["role"] != ASSISTANT]
    if len(turns) == 1 and turns[0]["role"] == "user":
        return turns[0]["content"]
    return json.dumps([[turn["role"], turn["content"]] for turn in turns], ensure_ascii=False)


def response_turns(messages: Messages) -> list[int]:
    """Where the assistant answers. A greeting that opens a conversation answers nothing."""
    roles = [message["role"] for message in messages]
    if ASSISTANT not in roles and (strange := sorted(set(roles) - set(_OTHER_ROLES))):
        raise InputError(
            f"data: A conversation has turns by {strange[0]!r:.60} and none by '{ASSISTANT}', "
            f"the only role whose turns are learnt. Rename the roles to user and {ASSISTANT}."
        )
    return [turn for turn, role in enumerate(roles) if turn and role == ASSISTANT]


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = chat_template(tokenizer)
        self._ends = tuple(t.content for t in tokenizer.added_tokens_decoder.values() if t.special)

    def prompt(self, messages: Messages) -> str:
        """The text after which the model gives its next turn, or its last one again."""
        while len(messages) > 1 and messages[-1]["role"] == ASSISTANT:
            messages = messages[:-1]
        return self._render(messages, to_answer=True)

    def scored_texts(self, messages: Messages) -> list[tuple[str, list[Span]]]:
        """Texts with the spans of their responses, end tokens included; nearly always one text.

        Some templates rewrite a turn once another follows it. Such a turn gets a text of its own.
        """
        texts: list[tuple[str, list[Span]]] = []
        for turn in reversed(response_turns(messages)):
            text = self._ended(messages[: turn + 1])
            prompt = self._render(messages[:turn], to_answer=True)
            span = len(commonprefix([prompt, text])), len(text)  # noqa: RUF071  (no paths)
            if texts and texts[-1][0].startswith(text):
                texts[-1][1].insert(0, span)
            else:
                texts.append((text, [span]))
        return texts[::-1]

    def end_of_turn(self) -> int:
        text = self._ended(conversation_in({"source": "a", "target": "b"}))
        return token_ids(self._tokenizer, [text])[0][-1]

    def _ended(self, messages: Messages) -> str:
        text = self._render(messages, to_answer=False).rstrip()
        return text if text.endswith(self._ends) else text + str(self._tokenizer.eos_token)

    def _render(self, messages: Messages, *, to_answer: bool) -> str:
        from jinja2 import TemplateError

        options = {"chat_template": self._template, "add_generation_prompt": to_answer}
        try:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except TemplateError as error:
            raise InputError(
                "The model's chat template refuses the conversation that starts with "
                f"{messages[0]['content']!r:.80}: {error} Change its turns to suit."
            ) from error
