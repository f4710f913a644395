"""The three forms in which a table holds conversations. Each can hold all of the one before."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import ANSWER_ROLES, TURN_ROLES

Message = dict[str, Any]

_FIELDS = [("role", pa.string()), ("content", pa.string())]
_WEIGHT = ("weight", pa.int8())
MESSAGES = pa.list_(pa.struct(_FIELDS))
WEIGHTED_MESSAGES = pa.list_(pa.struct([*_FIELDS, _WEIGHT]))
"""`weight` is 0 for an assistant's turn that belongs to the prompt, and otherwise null."""
CALLING_MESSAGES = pa.list_(pa.struct([*_FIELDS, _WEIGHT, ("tool_calls", pa.string())]))
"""`tool_calls` is null, or JSON text of a list of records with a `name` and `arguments`.

The turns with the role `tool` that follow are the results, in the order of the calls. The table
also has the column `tools`: JSON text of a list in OpenAI's layout, or "" for none.
"""


def type_for(conversations: Sequence[Sequence[Message]]) -> pa.DataType:
    """The first of the three types that can hold these conversations."""
    turns = [turn for turns in conversations for turn in turns if len(turn) > 2]
    if any(turn.get("tool_calls") for turn in turns):
        return CALLING_MESSAGES
    return WEIGHTED_MESSAGES if any(turn.get("weight") == 0 for turn in turns) else MESSAGES


def uses_tools(schema: pa.Schema) -> bool:
    if "tools" in schema.names:
        return True
    return "messages" in schema.names and schema.field("messages").type == CALLING_MESSAGES


def as_messages(rows: pa.Table, kind: pa.DataType) -> pa.Table:
    """Rows with `messages`, or with `source` and `target`, as `messages` of this type."""
    if "messages" in rows.column_names:
        conversations = rows["messages"].to_pylist()
    else:
        speakers = {"source": "user", "target": "assistant"}
        pairs = rows.select([role for role in speakers if role in rows.column_names]).to_pylist()
        conversations = [
            [{"role": speakers[role], "content": text} for role, text in pair.items()]
            for pair in pairs
        ]
    columns = {"messages": pa.array(conversations, kind)}
    if kind == CALLING_MESSAGES:
        columns["tools"] = rows["tools"] if "tools" in rows.schema.names else [""] * len(rows)
    internal = {name: rows[name] for name in rows.column_names if name.startswith("_")}
    return pa.table(columns | internal)


def common_type(schemas: Sequence[pa.Schema]) -> pa.DataType | None:
    """The type to give tables of conversations whose forms differ. None for any other tables."""
    # Not a set: a type that was read from Parquet equals ours, but has another hash.
    forms = [each.field("messages").type if "messages" in each.names else None for each in schemas]
    are_chats = all("messages" in each.names or "source" in each.names for each in schemas)
    if not are_chats or all(form == forms[0] for form in forms):
        return None
    return CALLING_MESSAGES if CALLING_MESSAGES in forms else WEIGHTED_MESSAGES


def in_one_form(tables: Sequence[pa.Table]) -> list[pa.Table]:
    """Tables that can be concatenated, though only some have weights, calls or tools."""
    kind = common_type([table.schema for table in tables])
    return list(tables) if kind is None else [as_messages(table, kind) for table in tables]


def calls_in(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list(json.loads(message.get("tool_calls") or "[]"))


def rows_with_calls(conversations: pa.ChunkedArray) -> np.ndarray:
    """The positions of the rows that have a call, in a column of `CALLING_MESSAGES`."""
    lists = conversations.combine_chunks()
    is_call = lists.flatten().field("tool_calls").is_valid()
    return np.unique(np.asarray(lists.value_parent_indices().filter(is_call)))


@lru_cache(maxsize=256)
def functions_in(tools: str) -> Mapping[str, Mapping[str, Any]]:
    """The definitions in a cell of `tools`, by name. Rows that share a cell share the result."""
    return {tool["function"]["name"]: tool["function"] for tool in json.loads(tools or "[]")}


def with_structures(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row to show: calls and tools in OpenAI's layout, and no keys that are not set."""
    shown = dict(row)
    if "messages" not in shown:
        return shown
    for role in shown.keys() & set(TURN_ROLES):
        shown[role] = list(map(shown_message, shown[role]))
    if tools := shown.pop("tools", None):
        shown["tools"] = json.loads(tools)
    if "chosen" in shown:  # A pair's `messages` are its prompt alone.
        shown["prompt"] = shown.pop("messages")
        shown |= {role: shown.pop(role) for role in ANSWER_ROLES}
    return shown


def shown_message(message: Mapping[str, Any]) -> Message:
    shown = {key: value for key, value in message.items() if value is not None}
    if calls := calls_in(message):
        shown["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    return shown


def as_transcript(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row for a report, which has little room: each call on one line, and the tools' names."""
    if "messages" not in row or "tools" not in row:
        return dict(row)
    turns = []
    for message in row["messages"]:
        calls = (
            f"{call['name']}({json.dumps(call['arguments'], ensure_ascii=False)})"
            for call in calls_in(message)
        )
        turns.append(" ".join(filter(None, [f"{message['role']}:", message["content"], *calls])))
    names = ", ".join(functions_in(row["tools"]))
    return {"messages": " | ".join(turns)} | ({"tools": names} if names else {})
