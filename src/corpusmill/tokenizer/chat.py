"""Conversations as the text that a chat model reads, and the text that it writes in return."""

import json
import re
from functools import cached_property
from typing import Any, NamedTuple

from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.tokenized import frame_of, token_ids
from corpusmill.utils.errors import InputError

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
_PROBE = "8128496"
_REASONING_TAG = r"<(think|thinking|thought|reasoning|seed:think)>"
_OPEN_REASONING = re.compile(rf"{_REASONING_TAG}(\s*)\Z")
_EMPTY_REASONING = re.compile(rf"{_REASONING_TAG}\s*</\1>\s*")
# The day that Llama 3's templates name where they have no clock. Models were trained on it.
_FIXED_TIME = {
    **{"%F": "2024-07-26", "%Y": "2024", "%y": "24", "%m": "07", "%-m": "7", "%j": "208"},
    **{"%d": "26", "%-d": "26", "%e": "26", "%B": "July", "%b": "Jul", "%A": "Friday", "%a": "Fri"},
    **{"%T": "12:00:00", "%H": "12", "%I": "12", "%M": "00", "%S": "00", "%p": "PM"},
    **{"%Z": "", "%z": ""},
}
# A macro hides transformers' function of that name, for whoever renders the template.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('{code}', '{value}')" for code, value in _FIXED_TIME.items())
    + " }}{% endmacro %}\n"
)


def chat_template(tokenizer: Any) -> str:
    """The tokenizer's own with a fixed date, or else a plain one."""
    if tokenizer.chat_template:
        return _with_fixed_date(str(tokenizer.get_chat_template()))
    starts = tokenizer.bos_token_id in frame_of(tokenizer)[0]
    return "{{ bos_token }}" * starts + _PLAIN_TEMPLATE


def set_chat_template(tokenizer: Any) -> None:
    """Give a tokenizer the template that is trained with, so that it is saved with it."""
    if isinstance(named := tokenizer.chat_template, dict):
        tokenizer.chat_template = {name: _with_fixed_date(text) for name, text in named.items()}
    else:
        tokenizer.chat_template = chat_template(tokenizer)


def _with_fixed_date(template: str) -> str:
    reads_clock = "strftime_now" in template and not template.startswith(_FIXED_CLOCK)
    return _FIXED_CLOCK + template if reads_clock else template


def _without_empty_reasoning(response: str) -> str:
    empty = _EMPTY_REASONING.match(response.lstrip())
    return response.lstrip()[empty.end() :] if empty else response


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


def responses_in(messages: Messages) -> list[str]:
    return [_without_empty_reasoning(messages[n]["content"]) for n in response_turns(messages)]


class Response(NamedTuple):
    """What the model writes after a prompt. All of it is learnt; `answer` and `end` are scored."""

    before: str
    answer: str
    after: str
    end: str


class Chat:
    """A template shows a finished turn otherwise than the model wrote it: it may strip reasoning,
    add tags or move the system message. So only prompts are rendered, and responses are appended.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = chat_template(tokenizer)

    def prompt(self, messages: Messages) -> str:
        """The text after which the model gives its next turn, or its last one again."""
        answered = len(messages) > 1 and messages[-1]["role"] == ASSISTANT
        return self._render(messages[:-1] if answered else messages, to_answer=True)

    def turns(self, messages: Messages) -> list[tuple[str, Response]]:
        """Each response, with the prompt that inference gives for it."""
        turns = []
        for turn in response_turns(messages):
            prompt = self.prompt(messages[: turn + 1])
            turns.append((prompt, self._response(prompt, messages[turn]["content"])))
        return turns

    def answer_in(self, prompt: str, generated: list[int]) -> str:
        """A generated response as the data would hold it, without the template's scaffolding."""
        frame = self._frame
        scaffolding = token_ids(self._tokenizer, [frame.before, frame.after])
        text, before, after = decode(self._tokenizer, [generated, *scaffolding])
        text = text.removeprefix(before).removesuffix(after).strip()
        if (opened := _OPEN_REASONING.search(prompt)) and f"</{opened[1]}>" in text:
            text = opened[0] + text
        return _without_empty_reasoning(text)

    def end_of_turn(self) -> int:
        return token_ids(self._tokenizer, [self._frame.end])[0][-1]

    def _response(self, prompt: str, content: str) -> Response:
        frame = self._frame
        if frame.answer == _PROBE:  # The template trims what it is given.
            content = content.strip()
        answer = _without_empty_reasoning(content)
        before = frame.before + content.removesuffix(answer)
        if opened := _OPEN_REASONING.search(prompt):
            opening, closing = f"<{opened[1]}>", f"</{opened[1]}>"
            if closing not in answer:
                # An answer without reasoning must not stand inside the tag that the prompt opened.
                before = frame.before if closing in frame.before else f"\n{closing}\n\n"
            elif answer.lstrip().startswith(opening):
                before, answer = "", answer.lstrip().removeprefix(opening)
                answer = answer.removeprefix(opened[2])
            else:
                before = ""
        return frame._replace(before=before, answer=answer)

    @cached_property
    def _frame(self) -> Response:
        """What the template puts around a response, found by rendering a known one."""
        messages = conversation_in({"source": "a", "target": f" {_PROBE} "})
        prompt, text = self.prompt(messages), self._render(messages, to_answer=False)
        answer = messages[-1]["content"] if messages[-1]["content"] in text else _PROBE
        before, found, after = text.partition(answer)
        if not found:
            raise InputError(
                "model.base: Its chat template does not show what the assistant says. Choose "
                "another base, or save its tokenizer with a corrected `chat_template`."
            )
        before = before.removeprefix(prompt) if before.startswith(prompt) else ""
        before = _EMPTY_REASONING.sub("", before)
        tokens = self._tokenizer.added_tokens_decoder.values()
        ends = [token.content for token in tokens if token.special and token.content in after]
        if not ends:
            return Response(before, answer, after.rstrip(), str(self._tokenizer.eos_token))
        end = min(ends, key=lambda token: (after.index(token), -len(token)))
        return Response(before, answer, after.partition(end)[0], end)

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
