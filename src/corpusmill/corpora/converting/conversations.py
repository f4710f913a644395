"""Conversations as chat logs and instruction datasets write them, turned into `messages`."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.text_lists import parsed_cells
from corpusmill.corpora.converting.values import RowError, as_list, as_text, converted
from corpusmill.corpora.reader import Values

Message = dict[str, Any]

_FIELDS = [("role", pa.string()), ("content", pa.string())]
MESSAGES = pa.list_(pa.struct(_FIELDS))
WEIGHTED_MESSAGES = pa.list_(pa.struct([*_FIELDS, ("weight", pa.int8())]))
"""`weight` is 0 for an assistant's turn that belongs to the prompt, and otherwise null."""

_ASSISTANTS = ("gpt", "chatgpt", "bing", "bard", "model", "bot", "chatbot", "ai")
_SPEAKERS = {"human": "user", **dict.fromkeys(_ASSISTANTS, "assistant")}
_TOOL_ROLES = {"tool", "function", "ipython", "observation", "function_call", "function_response"}
_TOOL_ROLES |= {"tool_call", "tool_response"}
_CALL_KEYS = ("tool_calls", "function_call")
# The keys by which OpenAI, axolotl and ms-swift say whether a turn is learnt.
_WEIGHT_KEYS = ("weight", "train", "training", "loss")
_UNREAD_KEYS = ("reasoning_content", "reasoning", "thinking", "name")
_TOOL_KEYS = ("function", "parameters", "input_schema", "inputSchema", "description")
_NAME = re.compile(r"\w([\w./+-]*\w)?", re.ASCII)
_NO_TOOLS = "Tool calls are not supported. Remove the conversations that use tools."


def is_conversation(value: Any) -> bool:
    with suppress(ValueError):
        match parse_cell(value):
            case [{"role": _, "content": _}, *_] | [{"from": _, "value": _}, *_]:
                return True
    return False


def message_list(value: Any) -> list[Message]:
    return [_message(turn) for turn in _turns(value)]


def _training_messages(turns: list[Any], changed: Counter[str]) -> list[Message]:
    """Refuses what would be learnt otherwise than the file says, and counts what is not read."""
    messages = [_message(turn) for turn in turns]
    unread = {key for turn in turns if len(turn) > 2 for key in _UNREAD_KEYS if turn.get(key)}
    for key in unread:
        changed[f"a turn's `{key}` left out; to keep it, put it into `content`"] += 1
    for turn, message in zip(turns, messages, strict=True):
        if message["role"] in _TOOL_ROLES:
            raise ValueError(f"has a turn with the role '{message['role']}'. {_NO_TOOLS}")
        if not turn.keys().isdisjoint(_WEIGHT_KEYS):
            _refuse_weight(turn, is_learnt=message["role"] == "assistant")
    return messages


def _refuse_weight(turn: Message, *, is_learnt: bool) -> None:
    for key in _WEIGHT_KEYS:
        if turn.get(key) not in (None, is_learnt):
            raise ValueError(
                f"has a turn with `{key}`: {turn[key]!r:.40}, which is not supported: every "
                "assistant's turn is learnt in full, and no other. Remove the conversation, or "
                "give the turns that are not to be learnt as `source` and the rest as `target`."
            )


def refuse_tools(values: Values) -> None:
    """A tool's record describes it. Names such as "hammer, saw" are other data."""
    for index, tools in enumerate(parsed_cells(values, "tools")):
        first = tools[0] if tools and isinstance(tools, list) else tools
        is_record = isinstance(first, dict) and not first.keys().isdisjoint(_TOOL_KEYS)
        if is_record or (isinstance(first, str) and '"name"' in first):
            raise RowError(index, f"this row defines `tools`: {tools!r:.80}. {_NO_TOOLS}")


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


def _message(turn: Any) -> Message:
    if isinstance(turn, dict):
        for key in _CALL_KEYS:
            if turn.get(key):
                raise ValueError(f"has a turn with `{key}`. {_NO_TOOLS}")
    match turn:
        case {"role": str(role), "content": str() | list() as content}:
            pass
        case {"from": str(role), "value": str() | list() as content}:
            pass
        case _:
            raise ValueError(
                f"holds {turn!r:.120}. Each message needs a `role` and a `content` that is text, "
                "or ShareGPT's `from` and `value`."
            )
    # Chat templates compare roles exactly, so "Assistant" would never count as the response.
    role = role.strip().lower()
    text = content if isinstance(content, str) else "".join(map(_text_of_part, content))
    return {"role": _SPEAKERS.get(role, role), "content": text}


def _text_of_part(part: Any) -> str:
    match part:
        case str(text) | {"text": str(text)}:
            return text
        case {"type": "tool_use" | "tool_result" | "tool_call" as kind}:
            raise ValueError(f"has a `{kind}` part. {_NO_TOOLS}")
    raise ValueError(f"has the part {part!r:.120} in a `content`. Only text parts are supported.")


def turns_of(role: str, values: Values, changed: Counter[str]) -> pa.Array:
    """The messages that a role adds to each row's conversation."""
    turns_in = _READERS[role]
    return converted(role, MESSAGES, lambda v: _training_messages(turns_in(v), changed), values)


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
        row[role] = list(map(_message, _READERS[role](given[role])))
    return _conversation(row)


def join_turns(columns: dict[str, pa.Array]) -> None:
    """Replace the columns that `turns_of` gave by a single one, `messages`."""
    turns = {role: columns.pop(role).to_pylist() for role in _READERS if role in columns}
    rows = [dict(zip(turns, row, strict=True)) for row in zip(*turns.values(), strict=True)]
    kind = MESSAGES if set(turns) <= {"system", "messages"} else WEIGHTED_MESSAGES
    name = "messages" if "messages" in turns else "source"
    columns["messages"] = converted(name, kind, _conversation, rows)


def as_weighted_messages(rows: pa.Table) -> pa.Table:
    """Rows of any conversational form, in the one form that can hold them all."""
    if "messages" in rows.column_names:
        conversations = rows["messages"].to_pylist()
    else:
        pairs = zip(rows["source"].to_pylist(), rows["target"].to_pylist(), strict=True)
        conversations = [_exchange(pair) for pair in pairs]
    internal = rows.select([name for name in rows.column_names if name.startswith("_")])
    return internal.add_column(0, "messages", pa.array(conversations, WEIGHTED_MESSAGES))


def _conversation(row: dict[str, list[Message]]) -> list[Message]:
    own, system = row["messages" if "messages" in row else "source"], row.get("system", [])
    if own and own[0]["role"] == "system":
        if system not in ([], own[:1]):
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
    if isinstance(value, list) and any(isinstance(item, str) for item in value):
        raise ValueError(
            f"holds {value!r:.120}, but a turn of a conversation is one text. Give each text a "
            'row, or join them by naming the column as `{template: "{COLUMN}"}`.'
        )
    return _turns(value) if isinstance(value, list | dict) else _turn_by(speaker, value)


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
