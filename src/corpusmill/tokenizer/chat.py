"""Rendering conversations with a chat template, and extracting answers from generated text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.templates import chat_template
from corpusmill.tokenizer.tokenized import token_ids
from corpusmill.tokenizer.tool_calls import Reply, calls_in
from corpusmill.tokenizer.tool_template import ToolTemplate, for_template
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Messages = list[dict[str, Any]]
"""Each has a `role` and a `content`. A `weight` of 0 marks a turn that is not learnt."""

Tools = Sequence[dict[str, Any]]
"""Their definitions, in OpenAI's layout."""

ASSISTANT = "assistant"
_OTHER_ROLES = ("system", "developer", "user", "tool")
# A response that no template contains by chance, so it can be found in the rendered text.
_PROBE = "8128496"
_REASONING_TAG = r"<(think|thinking|thought|reasoning|seed:think)>"
_OPEN_REASONING = re.compile(rf"{_REASONING_TAG}(\s*)\Z")
_EMPTY_REASONING = re.compile(rf"{_REASONING_TAG}\s*</\1>\s*")
_END_OF_REASONING = re.compile(rf"{_REASONING_TAG}.*?</\1>", re.DOTALL)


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

    Tools and their results do not count: with others, a row would still teach the same call.
    Hold-out splits are hashed from this text, so its format must never change.
    """
    turns = [message for message in messages if message["role"] not in (ASSISTANT, "tool")]
    if len(turns) == 1 and turns[0]["role"] == "user":
        return str(turns[0]["content"])
    return json.dumps([[turn["role"], turn["content"]] for turn in turns], ensure_ascii=False)


def response_indices(messages: Messages) -> list[int]:
    """The indices of the assistant's turns, except a greeting and those of a given prompt."""
    roles = [message["role"] for message in messages]
    if ASSISTANT not in roles and (unknown := sorted(set(roles) - set(_OTHER_ROLES))):
        raise InputError(
            f"data: A conversation has turns by {unknown[0]!r:.60} and none by '{ASSISTANT}', "
            f"the only role whose turns are learnt. Rename the roles to user and {ASSISTANT}."
        )
    responses = (turn for turn, role in enumerate(roles) if turn and role == ASSISTANT)
    return [turn for turn in responses if messages[turn].get("weight") != 0]


def replies_in(messages: Messages) -> list[Reply]:
    """The turns that are learnt and scored."""
    turns = (messages[n] for n in response_indices(messages))
    return [Reply(_without_empty_reasoning(turn["content"]), calls_in(turn)) for turn in turns]


def tools_in(row: dict[str, Any]) -> Tools:
    return list(json.loads(row.get("tools") or "[]"))


def _uses_tools(messages: Messages, tools: Tools) -> bool:
    return bool(tools) or any(turn.get("tool_calls") for turn in messages)


class Response(NamedTuple):
    """What the model generates. All of it is trained on, but only `answer` and `end` are scored."""

    before: str
    answer: str
    after: str
    end: str


class Chat:
    """Builds prompts and responses with a tokenizer's chat template.

    Templates rewrite finished turns: they may strip reasoning, add tags or move the system
    message. So only prompts are rendered, and each response is appended as it would be generated.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        self._template = chat_template(tokenizer)

    def prompt(self, messages: Messages, tools: Tools = ()) -> str:
        """The prompt for the assistant's next turn, or for its last one if that ends `messages`."""
        answered = len(messages) > 1 and messages[-1]["role"] == ASSISTANT
        return self._render(messages[:-1] if answered else messages, tools, to_answer=True)

    def turns(self, messages: Messages, tools: Tools = ()) -> list[tuple[str, Response]]:
        """Each response, with the prompt that inference would use for it."""
        prompts = {n: self.prompt(messages[: n + 1], tools) for n in response_indices(messages)}
        return [
            (prompt, self._response(prompt, self._text_of_last(messages[: n + 1])))
            for n, prompt in prompts.items()
        ]

    def reply_in(self, prompt: str, generated: list[int], *, with_calls: bool) -> Reply:
        """Decode a generated response, without the text that the template adds around it."""
        text = self._text_in(prompt, generated)
        if not with_calls:
            return Reply(text, [])
        # A call that the model only thinks about is not made.
        reasoning = _END_OF_REASONING.match(text)
        return self._with_tools.format.parse(text, reasoning.end() if reasoning else 0)

    def call_start(self, text: str) -> int:
        """The index from which unfinished text may be a call; its length if no part of it may."""
        return self._with_tools.format.earliest_start(text)

    @cached_property
    def _with_tools(self) -> ToolTemplate:
        return ToolTemplate(self._tokenizer)

    def _text_of_last(self, messages: Messages) -> str:
        """The last turn's content, followed by its calls. Some templates would drop the content."""
        content = str(messages[-1]["content"])
        if not messages[-1].get("tool_calls"):
            return content
        with _naming_refusals(messages):
            calls = self._with_tools.written_calls(for_template(messages)[-1]["tool_calls"])
        return f"{content}\n{calls}" if content else calls

    def _text_in(self, prompt: str, generated: list[int]) -> str:
        wrapping = self._wrapping
        added = token_ids(self._tokenizer, [wrapping.before, wrapping.after])
        text, before, after = decode(self._tokenizer, [generated, *added])
        text = text.removeprefix(before).removesuffix(after).strip()
        if (opened := _OPEN_REASONING.search(prompt)) and f"</{opened[1]}>" in text:
            text = opened[0] + text
        return _without_empty_reasoning(text)

    def end_of_turn(self) -> int:
        return token_ids(self._tokenizer, [self._wrapping.end])[0][-1]

    def _response(self, prompt: str, content: str) -> Response:
        wrapping = self._wrapping
        if wrapping.answer == _PROBE:  # The template strips the spaces around a response.
            content = content.strip()
        answer = _without_empty_reasoning(content)
        before = wrapping.before + content.removesuffix(answer)
        if opened := _OPEN_REASONING.search(prompt):
            opening, closing = f"<{opened[1]}>", f"</{opened[1]}>"
            if closing not in answer:
                # The prompt opened a reasoning tag, so close it before an answer without reasoning.
                before = wrapping.before if closing in wrapping.before else f"\n{closing}\n\n"
            elif answer.lstrip().startswith(opening):
                before, answer = "", answer.lstrip().removeprefix(opening)
                answer = answer.removeprefix(opened[2])
            else:
                before = ""
        return wrapping._replace(before=before, answer=answer)

    @cached_property
    def _wrapping(self) -> Response:
        """The text that the template puts around a response, found by rendering a known one."""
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

    def _render(self, messages: Messages, tools: Tools = (), *, to_answer: bool) -> str:
        template = self._with_tools.text if _uses_tools(messages, tools) else self._template
        with _naming_refusals(messages):
            rendered = self._tokenizer.apply_chat_template(
                for_template(messages),
                # Some templates announce tools even for an empty list.
                tools=list(tools) or None,
                chat_template=template,
                add_generation_prompt=to_answer,
                tokenize=False,
            )
        return str(rendered)


@contextmanager
def _naming_refusals(messages: Messages) -> Iterator[None]:
    from jinja2 import TemplateError

    try:
        yield
    except (TemplateError, TypeError, ValueError) as error:
        raise InputError(
            "The model's chat template refuses the conversation that starts with "
            f"{messages[0]['content']!r:.80}: {error} Change its turns to suit."
        ) from error
