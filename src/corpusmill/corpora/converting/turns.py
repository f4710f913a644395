"""The turns of one conversation, as chat logs and datasets write them, turned into messages."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from corpusmill.corpora.converting import tool_calls
from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.tool_calls import Call, Result
from corpusmill.corpora.converting.tool_definitions import json_text
from corpusmill.data.chat_rows import Message, functions_in

_ASSISTANTS = ("gpt", "chatgpt", "bing", "bard", "model", "bot", "chatbot", "ai")
_TOOLS = ("function", "ipython", "observation", "function_response", "tool_response")
_SPEAKERS = {
    "human": "user",
    **dict.fromkeys(_ASSISTANTS, "assistant"),
    **dict.fromkeys(_TOOLS, "tool"),
}
_CALL_ROLES = ("function_call", "tool_call")
CALL_KEYS = ("tool_calls", "function_call")
# The keys by which OpenAI, axolotl and ms-swift say whether a turn is learnt.
_WEIGHT_KEYS = ("weight", "train", "training", "loss")
_UNREAD_KEYS = ("reasoning_content", "reasoning", "thinking", "name")


@dataclass
class _Turn:
    role: str
    content: str
    calls: list[Call] = field(default_factory=list)
    result: Result | None = None
    is_context: bool = False
    """Whether it is an assistant's turn with a weight of 0."""


def read_turns(
    records: list[Any], changed: Counter[str] | None, tools: str = "", *, is_arrow: bool = False
) -> list[Message]:
    """`changed` counts the keys that are not read. It is None for a prompt, which has no weights.

    `is_arrow` says that the records come from a column of Arrow structs.
    """
    records = list(map(parse_cell, records))
    turns: list[_Turn] = []
    for record in records:
        role, new = _turns_in(record)
        if changed is not None and len(record) > 2:
            new[-1].is_context = _is_context(record, new[-1].role)
        last = turns[-1] if turns else None
        # ShareGPT and ms-swift write a turn's text, and each of its calls, as turns of their own.
        if role in _CALL_ROLES and last and _same_turn(last, new[0]):
            last.content = "\n".join(filter(None, [last.content, new[0].content]))
            last.calls += new[0].calls
        else:
            turns += new
    if changed is not None:
        _count_unread(records, changed)
    if any(turn.calls for turn in turns):
        turns = _with_results_in_order(turns)
        _undo_filling(turns, tools, is_filled=is_arrow or any(map(_is_filled, records)))
    return list(map(_message, turns))


def _turns_in(record: Any) -> tuple[str, list[_Turn]]:
    """The role as the record has it, and its turns: several if it holds the results of tools."""
    match record:
        case {"role": str(role)} if "content" in record or _given_calls(record):
            content = record.get("content")
        case {"from": str(role)} if "value" in record or _given_calls(record):
            content = record.get("value")
        case _:
            raise _no_message(record)
    # Chat templates compare roles exactly, so "Assistant" would never count as the response.
    role = role.strip().lower()
    speaker = _SPEAKERS.get(role, role)
    if role in _CALL_ROLES:
        return role, [_Turn("assistant", *tool_calls.text_and_calls(content))]
    if speaker == "tool":
        result = Result(tool_calls.id_text(record.get("tool_call_id")), record.get("name") or None)
        return role, [_Turn("tool", _text_of_result(content), result=result)]
    calls = tool_calls.calls_of(given) if (given := _given_calls(record)) else []
    if not (isinstance(content, str | list) or (calls and content is None)):
        raise _no_message(record)
    own = _Turn(speaker, content if isinstance(content, str) else "", calls)
    results = _add_parts(own, content) if isinstance(content, list) else []
    if own.calls and speaker != "assistant":
        raise ValueError(f"has a call in a turn by {role!r:.40}. Only the assistant calls tools.")
    return role, results if results and not (own.content or own.calls) else [*results, own]


def _no_message(record: Any) -> ValueError:
    return ValueError(
        f"holds {record!r:.120}. Each message needs a `role` and a `content` that is text, "
        "or ShareGPT's `from` and `value`."
    )


def _given_calls(record: dict[str, Any]) -> Any:
    return record.get("tool_calls") or record.get("function_call")


def _add_parts(turn: _Turn, parts: list[Any]) -> list[_Turn]:
    """Add a content's texts and calls to `turn`, and return the results of tools in it."""
    results = []
    for part in parts:
        match part:
            case {"type": "tool_use" | "tool_call"}:
                turn.calls += tool_calls.calls_of(part)
            case {"type": "tool_result"}:
                result = Result(tool_calls.id_text(part.get("tool_use_id")), None)
                results.append(_Turn("tool", _text_of_result(part.get("content")), result=result))
            case str(text) | {"text": str(text)}:
                turn.content += text
            case _:
                raise _no_text(part)
    return results


def _no_text(part: Any) -> ValueError:
    return ValueError(f"has the part {part!r:.120} in a `content`. Only text parts are supported.")


def _text_of_result(content: Any) -> str:
    """A result that is no text, and no list of parts, is what the tool returned, as JSON."""
    match content:
        case None | str():
            return content or ""
        case [{"type": "text" | "image" | "image_url"}, *_]:
            turn = _Turn("tool", "")
            if _add_parts(turn, content) or turn.calls:
                raise _no_text(content)
            return turn.content
    return json_text(content)


def _is_context(record: dict[str, Any], role: str) -> bool:
    given = {key: record[key] for key in _WEIGHT_KEYS if _is_set(record.get(key))}
    for key, weight in given.items():
        if weight not in (0, 1):
            raise ValueError(
                f"has a turn with `{key}`: {weight!r:.40}. Write 1 for a turn that is learnt, or "
                "0 for one that is only context, without quotes."
            )
        if weight and role != "assistant":
            raise ValueError(
                f"has `{key}`: {weight!r} on a turn by {role!r:.40}, but only the assistant's "
                "turns are learnt. Remove the key."
            )
    if len(set(given.values())) > 1:
        raise ValueError(f"has a turn whose keys disagree: {given}. Keep one of them.")
    return role == "assistant" and 0 in given.values()


def _is_set(value: Any) -> bool:
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _same_turn(last: _Turn, call: _Turn) -> bool:
    return last.role == "assistant" and last.is_context == call.is_context


def _count_unread(records: list[dict[str, Any]], changed: Counter[str]) -> None:
    unread = {
        key
        for record in records
        if len(record) > 2
        for key in _UNREAD_KEYS
        if record.get(key) and not (key == "name" and _is_result(record))
    }
    for key in unread:
        changed[f"a turn's `{key}` left out; to keep it, put it into `content`"] += 1


def _is_result(record: dict[str, Any]) -> bool:
    return str(record.get("role") or record.get("from")).strip().lower() in ("tool", *_TOOLS)


def _with_results_in_order(turns: list[_Turn]) -> list[_Turn]:
    """No ids are stored, so only its place says which call a result answers."""
    ordered: list[_Turn] = []
    for are_results, group in groupby(turns, lambda turn: turn.result is not None):
        run = list(group)
        if are_results and ordered and ordered[-1].calls:
            results = [turn.result for turn in run if turn.result is not None]
            run = [run[n] for n in tool_calls.order_of_results(ordered[-1].calls, results)]
        ordered += run
    return ordered


def _is_filled(record: dict[str, Any]) -> bool:
    """A file that `datasets` or pandas wrote from Arrow has the key on the user's turns too."""
    return record.get("role") == "user" and any(record.get(key, 0) is None for key in CALL_KEYS)


def _undo_filling(turns: list[_Turn], tools: str, *, is_filled: bool) -> None:
    functions = functions_in(tools)
    for turn in turns:
        for position, call in enumerate(turn.calls):
            schema = functions.get(call.name, {}).get("parameters")
            if (is_filled and not call.is_from_text) or tool_calls.has_foreign_nulls(call, schema):
                arguments = tool_calls.without_filling(call.arguments, schema)
                turn.calls[position] = call._replace(arguments=arguments)


def _message(turn: _Turn) -> Message:
    message: Message = {"role": turn.role, "content": turn.content}
    if turn.is_context:
        message["weight"] = 0
    if turn.calls:
        calls = [{"name": call.name, "arguments": call.arguments} for call in turn.calls]
        message["tool_calls"] = json_text(calls)
    return message
