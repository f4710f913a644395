"""Conversations as chat logs and instruction datasets write them, turned into `messages`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.turns import CALL_KEYS, read_turns
from corpusmill.corpora.converting.values import RowError, as_list, as_text, converted
from corpusmill.corpora.reader import Values
from corpusmill.data.chat_rows import (
    CALLING_MESSAGES,
    MESSAGES,
    WEIGHTED_MESSAGES,
    Message,
    calls_in,
    functions_in,
    type_for,
)
from corpusmill.utils.errors import suggest

NOTHING_TO_LEARN = "every assistant's turn has weight 0"

_NAME = re.compile(r"\w([\w./+-]*\w)?", re.ASCII)
_WRITTEN_CALL = re.compile(r"<tool_call>\s*\{")


def is_conversation(value: Any) -> bool:
    with suppress(ValueError):
        match parse_cell(value):
            case [{"role": _, "content": _}, *_] | [{"from": _, "value": _}, *_]:
                return True
            case [{"role": _} as turn, *_]:
                return not turn.keys().isdisjoint(CALL_KEYS)
    return False


def message_list(value: Any, tools: str = "") -> list[Message]:
    """The messages of a prompt, in which weights mean nothing."""
    return read_turns(_turns(value), None, tools)


def _turns(value: Any) -> list[Any]:
    match value := parse_cell(value) or []:
        case list():
            return value
        # `datasets` stores a Sequence of records as a record of lists.
        case {"role": list()} | {"from": list()} if (
            all(isinstance(items, list) for items in value.values())
            and len(set(map(len, value.values()))) == 1
        ):
            rows = zip(*value.values(), strict=True)
            return [dict(zip(value, row, strict=True)) for row in rows]
    return [value]


def turns_of(
    role: str, values: Values, changed: Counter[str], tools: Values | None = None
) -> pa.Array:
    """The messages that a role adds to each row's conversation, in the first type that holds them.

    `tools` has the text of each row's tools, which tells the nulls that Arrow added from real ones.
    """
    records_in = _READERS[role]
    is_arrow = isinstance(values, pa.Array) and pa.types.is_nested(values.type)
    conversations = []

    def convert(value: Any, own_tools: str) -> list[Message]:
        records = records_in(value)
        are_structs = is_arrow and not any(isinstance(record, str) for record in records)
        conversations.append(read_turns(records, changed, own_tools, is_arrow=are_structs))
        return conversations[-1]

    tools = [""] * len(values) if tools is None else tools
    return converted(role, CALLING_MESSAGES, convert, values, tools).cast(type_for(conversations))


def check_calls(role: str, conversations: pa.Array, tools: Values | None = None) -> None:
    """Refuse a result without a call, and a call to learn of a tool that the row does not offer."""
    has_calls = conversations.type == CALLING_MESSAGES
    has_results = pc.equal(conversations.flatten().field("role"), "tool").true_count
    if not (has_calls or has_results or tools is not None):
        return
    offered = [""] * len(conversations) if tools is None else as_list(tools)
    for index, (messages, own) in enumerate(zip(conversations.to_pylist(), offered, strict=True)):
        try:
            _check_written_calls(messages, own)
            check_results(messages)
            _check_names(messages, own)
        except ValueError as error:
            raise RowError(index, f"'{role}' {error}", role) from None


def check_results(messages: list[Message]) -> None:
    unanswered = 0
    for number, message in enumerate(messages, 1):
        unanswered = unanswered - 1 if message["role"] == "tool" else len(calls_in(message))
        if unanswered < 0:
            raise ValueError(
                f"has a tool's result in turn {number} that answers no call. Put the call into "
                "`tool_calls` of the assistant's turn before it, or remove the result."
            )


def _check_names(messages: list[Message], tools: str) -> None:
    if not (functions := functions_in(tools)):
        return
    learnt = (message for message in messages if message.get("weight") != 0)
    for name in (call["name"] for message in learnt for call in calls_in(message)):
        if name not in functions:
            raise ValueError(
                f"calls {name!r:.80}, which is none of the row's tools. "
                f"{suggest(name, list(functions))} Correct the name, define the tool, or give "
                "the turn `weight: 0`."
            )


def _check_written_calls(messages: list[Message], tools: str) -> None:
    """The model would learn to make the call, and be scored as if none had been due."""
    for number, message in enumerate(messages if tools else (), 1):
        is_learnt = message["role"] == "assistant" and message.get("weight") != 0
        if is_learnt and not calls_in(message) and _WRITTEN_CALL.search(message["content"]):
            raise ValueError(
                f"has a call written as text in turn {number}. Give that turn the role "
                "`function_call`, or move the call to `tool_calls`. To learn it as text, give the "
                "rows no tools: `columns: {tools: []}` leaves their column out."
            )


def have_only_context(turns: pa.Array, *, start_conversation: bool) -> pa.Array:
    """Which rows have a turn with weight 0, and no other that could be learnt.

    A greeting that starts a conversation has no prompt, and is never learnt.
    """
    if turns.type == MESSAGES:
        return pa.repeat(False, len(turns))

    def only_context(messages: list[Message]) -> bool:
        responses = messages[1:] if start_conversation else messages
        weights = {turn["weight"] for turn in responses if turn["role"] == "assistant"}
        return weights == {0}

    return pa.array(map(only_context, turns.to_pylist()), pa.bool_())


def without_names(systems: Values, changed: Counter[str]) -> Values:
    """A `system` column may name what made a row, as in "DeepL" or "gpt-4". That is no prompt."""
    cells = as_list(systems)
    are_names = [c is not None and bool(_NAME.fullmatch(str(c).strip())) for c in cells]
    if any(are_names):
        reason = "one word in `system` left out; to keep it, set `columns: {system: system}`"
        changed[reason] += sum(are_names)
    return [None if is_name else cell for cell, is_name in zip(cells, are_names, strict=True)]


def with_context(messages: list[Message], given: Mapping[str, Any]) -> list[Message]:
    """A prompt after the `system` and `history` that are given with it, as in training."""
    row = {"messages": messages}
    for role in given.keys() & {"system", "history"}:
        row[role] = read_turns(_READERS[role](given[role]), None)
    return _conversation(row)


def join_turns(columns: dict[str, pa.Array]) -> None:
    """Replace the columns that `turns_of` gave by a single one, `messages`."""
    kinds = [columns[role].type for role in _READERS if role in columns]
    turns = {role: columns.pop(role).to_pylist() for role in _READERS if role in columns}
    rows = [dict(zip(turns, row, strict=True)) for row in zip(*turns.values(), strict=True)]
    is_plain = all(each == MESSAGES for each in kinds) and set(turns) <= {"system", "messages"}
    kind = MESSAGES if is_plain else WEIGHTED_MESSAGES
    kind = CALLING_MESSAGES if CALLING_MESSAGES in kinds else kind
    name = "messages" if "messages" in turns else "source"
    columns["messages"] = converted(name, kind, _conversation, rows)


def _conversation(row: dict[str, list[Message]]) -> list[Message]:
    own, system = row["messages" if "messages" in row else "source"], row.get("system", [])
    if own and own[0]["role"] == "system":
        if system and system[0]["content"] != own[0]["content"]:
            raise ValueError(
                "has a system message, and the `system` column has another. Remove one, or set "
                "`columns: {system: []}` to leave the column out."
            )
        system, own = own[:1], own[1:]
    earlier = [*system, *row.get("history", [])]
    if "messages" in row:
        return [*map(_not_learnt, earlier), *own]
    target = row.get("target", [])  # A prompt to answer has none.
    if [turn["role"] for turn in own[-1:] + target[:1]] == ["assistant"] * 2:
        raise ValueError("ends with the assistant's turn. Move that text to the target's start.")
    return [*map(_not_learnt, [*earlier, *own]), *target]


def _not_learnt(message: Message) -> Message:
    return {**message, "weight": 0} if message["role"] == "assistant" else message


def _turn_by(role: str, value: Any) -> list[Message]:
    text = as_text(value)
    return [{"role": role, "content": text}] if text.strip() else []


def _text_or_turns(speaker: str, value: Any) -> list[Any]:
    if isinstance(value, list) and any(_is_plain_text(item) for item in value):
        raise ValueError(
            f"holds {value!r:.120}, but a turn of a conversation is one text. Give each text a "
            'row, or join them by naming the column as `{template: "{COLUMN}"}`.'
        )
    return _turns(value) if isinstance(value, list | dict) else _turn_by(speaker, value)


def _is_plain_text(item: Any) -> bool:
    return isinstance(item, str) and not is_conversation([parse_cell(item)])


def _history(value: Any) -> list[Any]:
    """Alpaca's pairs of an instruction and its response, or messages."""
    turns = parse_cell(value) or []
    if is_conversation(turns):
        return _turns(turns)
    if not isinstance(turns, list) or any(not isinstance(t, list) or len(t) != 2 for t in turns):
        raise ValueError(
            f"holds {value!r:.120}. It needs pairs of a user's and the assistant's text. If the "
            "column means something else, set `columns: {history: []}` to leave it out."
        )
    return [turn for pair in turns for turn in _exchange(pair)]


def _exchange(pair: Iterable[Any]) -> list[Message]:
    turns = zip(("user", "assistant"), pair, strict=True)
    return [{"role": role, "content": as_text(text)} for role, text in turns]


_READERS: dict[str, Callable[[Any], list[Any]]] = {
    "system": partial(_turn_by, "system"),
    "history": _history,
    "messages": _turns,
    "source": partial(_text_or_turns, "user"),
    "target": partial(_text_or_turns, "assistant"),
}
