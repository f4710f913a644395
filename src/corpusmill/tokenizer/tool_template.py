"""Rendering tools, calls and results: by the base's template, or by ours where it cannot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from corpusmill.tokenizer.templates import chat_template
from corpusmill.tokenizer.tokenized import token_ids
from corpusmill.tokenizer.tool_calls import CallFormat, Reply, calls_in, in_openai_layout
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_Message = dict[str, Any]

# This goes before the base's template, and hands it ordinary turns with the tools, calls and
# results in their text. So the model keeps the turn markers that it knows. The tags are those of
# Hermes and Qwen, for which inference servers have parsers.
_ADAPTER = r"""{#- Writes tools, tool calls and their results into the text of ordinary turns. #}
{%- set adapted = namespace(turns=[], text='') %}
{%- for message in messages %}
    {%- if message.tool_calls %}
        {%- set adapted.text = message.content or '' %}
        {%- for each in message.tool_calls %}
            {%- set call = each.function or each %}
            {%- set given = call.arguments or {} %}
            {%- set given = given if given is string else given | tojson %}
            {%- set adapted.text = adapted.text ~ ('\n' if adapted.text else '') ~ '<tool_call>\n'
                ~ '{"name": ' ~ call.name | tojson ~ ', "arguments": ' ~ given ~ '}'
                ~ '\n</tool_call>' %}
        {%- endfor %}
        {%- set adapted.turns = adapted.turns + [{'role': 'assistant', 'content': adapted.text}] %}
    {%- elif message.role == 'tool' %}
        {%- set adapted.text = '<tool_response>\n' ~ message.content ~ '\n</tool_response>' %}
        {%- if not loop.first and loop.previtem.role == 'tool' %}
            {%- set adapted.text = adapted.turns[-1].content ~ '\n' ~ adapted.text %}
            {%- set adapted.turns = adapted.turns[:-1] %}
        {%- endif %}
        {%- set adapted.turns = adapted.turns + [{'role': 'user', 'content': adapted.text}] %}
    {%- else %}
        {%- set adapted.turns = adapted.turns + [message] %}
    {%- endif %}
{%- endfor %}
{%- if tools %}
    {%- set adapted.text = 'You can call these tools:\n<tools>\n' %}
    {%- for tool in tools %}
        {#- Without spaces, a schema takes fewer tokens. #}
        {%- set schema = (tool.function or tool) | tojson(separators=(',', ':')) %}
        {%- set adapted.text = adapted.text ~ schema ~ '\n' %}
    {%- endfor %}
    {%- set adapted.text = adapted.text ~ '</tools>\nTo call one, write:\n<tool_call>\n'
        ~ '{"name": NAME, "arguments": {KEY: VALUE}}\n</tool_call>' %}
    {%- set first = adapted.turns[0] %}
    {%- if first.role == 'system' %}
        {%- set joined = {'role': 'system', 'content': first.content ~ '\n\n' ~ adapted.text} %}
        {%- set adapted.turns = [joined] + adapted.turns[1:] %}
    {%- else %}
        {%- set adapted.turns = WITHOUT_SYSTEM_TURN %}
    {%- endif %}
{%- endif %}
{%- set messages = adapted.turns %}
{%- set tools = none %}
"""
# Where the tools go if the conversation has no system turn. Some templates allow none.
_PLACES = (
    "[{'role': 'system', 'content': adapted.text}] + adapted.turns",
    r"[{'role': first.role, 'content': adapted.text ~ '\n\n' ~ first.content}] + adapted.turns[1:]",
)

# Texts that no template contains by chance, so they can be found in what it renders.
_DESCRIPTION, _ARGUMENT, _RESULT, _ANSWER = "2305843", "6700417", "5242871", "8128496"
_CALL = {"name": "probe", "arguments": {"text": _ARGUMENT, "count": 2}}
_PROPERTIES = {
    "text": {"type": "string", "description": "a"},
    "count": {"type": "integer", "description": "b"},
}
_PARAMETERS = {"type": "object", "properties": _PROPERTIES, "required": ["text"]}
_TOOLS = [
    in_openai_layout({"name": "probe", "description": _DESCRIPTION, "parameters": _PARAMETERS})
]
_QUESTION = {"role": "user", "content": "a"}


class ToolTemplate:
    """A chat template that is known to show tools, calls and results, and whose calls parse."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._tokenizer = tokenizer
        own = chat_template(tokenizer, for_tools=True)
        adapted = (_ADAPTER.replace("WITHOUT_SYSTEM_TURN", place) + own for place in _PLACES)
        for self.text in (own, *adapted):
            if call_format := self._probe():
                self.format: CallFormat = call_format
                self.is_adapted = self.text != own
                return
        raise InputError(
            "model.base: Its chat template does not show tools and tool calls, even as text. "
            "Choose another base, or save its tokenizer with a corrected `chat_template`."
        )

    def store(self) -> None:
        """Make this the tokenizer's template, so that it is exported."""
        if isinstance(named := self._tokenizer.chat_template, dict):
            self._tokenizer.chat_template = {**named, "tool_use": self.text}
        else:
            self._tokenizer.chat_template = self.text

    def check_tokenizer(self) -> None:
        """Raise InputError if a model could never write a call that parses."""
        syntax = f'{self.format.opening}{{"name": "", "arguments": {{}}}}{self.format.closing}'
        if self._tokenizer.unk_token_id in token_ids(self._tokenizer, [syntax])[0]:
            raise InputError(
                f"tokenizer: It has no tokens for some characters of {syntax}, so the model could "
                "write no tool call. Keep a chat model's own tokenizer, or set "
                "`tokenizer: {mode: replace, byte_fallback: true}`."
            )

    def written_calls(self, calls: list[dict[str, Any]]) -> str:
        """The text that the template puts into a turn for its `tool_calls`."""
        start, end = self._around_answer
        turn = {"role": "assistant", "content": "", "tool_calls": calls}
        text = self._render([_QUESTION, turn])
        if not (text.startswith(start) and text.endswith(end)):
            raise ValueError("The template opens or ends a turn with calls in another way.")
        return text.removeprefix(start).removesuffix(end).strip()

    def _probe(self) -> CallFormat | None:
        from jinja2 import TemplateError

        call = {"id": _call_id(0), **in_openai_layout(_CALL)}
        turn = {"role": "assistant", "content": "", "tool_calls": [call]}
        result = {"role": "tool", "content": _RESULT, "tool_call_id": call["id"], "name": "probe"}
        try:
            answered = self._render([_QUESTION, {"role": "assistant", "content": _ANSWER}])
            start, _, end = answered.partition(_ANSWER)
            self._around_answer = start.rstrip(), end
            written = self.written_calls([call])
            asking = self._render([_QUESTION], to_answer=True)
            following = self._render([_QUESTION, turn, result], to_answer=True)
        except (TemplateError, TypeError, ValueError):
            return None
        call_format = CallFormat.of(written)
        is_shown = _DESCRIPTION in asking and _ARGUMENT in following and _RESULT in following
        parses = call_format.parse(written) == Reply("", [_CALL])
        return call_format if is_shown and parses else None

    def _render(self, messages: list[_Message], *, to_answer: bool = False) -> str:
        rendered = self._tokenizer.apply_chat_template(
            messages,
            tools=list(_TOOLS),
            chat_template=self.text,
            add_generation_prompt=to_answer,
            tokenize=False,
        )
        return str(rendered)


def for_template(messages: list[_Message]) -> list[_Message]:
    """Stored messages in the layout of transformers, in which a result names its call."""
    turns, count = [], 0
    unanswered: list[dict[str, Any]] = []
    for message in messages:
        turn = {"role": message["role"], "content": message["content"]}
        if calls := calls_in(message):
            numbered = enumerate(calls, count)
            turn["tool_calls"] = [{"id": _call_id(n), **in_openai_layout(c)} for n, c in numbered]
            unanswered, count = list(turn["tool_calls"]), count + len(calls)
        elif turn["role"] == "tool" and unanswered:
            call = unanswered.pop(0)
            turn |= {"tool_call_id": call["id"], "name": call["function"]["name"]}
        turns.append(turn)
    return turns


def _call_id(number: int) -> str:
    """Mistral's templates insist on nine letters and digits."""
    return f"call{number:05}"
