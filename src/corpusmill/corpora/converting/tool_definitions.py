"""The tools that a conversation offers, from any of the usual layouts to OpenAI's."""

import json
from collections import Counter
from functools import lru_cache
from typing import Any

import pyarrow as pa

from corpusmill.corpora.converting.cells import parse_cell
from corpusmill.corpora.converting.values import converted
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.lines import numbered_lines
from corpusmill.corpora.reader import Values
from corpusmill.utils.errors import InputError

NO_TOOLS = "[]"
"""An empty list that was given, where no value at all would mean the default tools."""

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_TOOL_KEYS = ("function", "description", *_SCHEMA_KEYS)
_KNOWN_KEYS = {"name", "type", "strict", *_TOOL_KEYS}
# The only keywords of a schema whose value may be null.
_MAY_BE_NULL = ("default", "const")


def json_text(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise ValueError(
            f"holds {value!r:.120}, with a value that JSON does not have, such as a date or NaN. "
            "Store it as JSON text."
        ) from None


def defines_tools(value: Any) -> bool:
    """A tool's record describes it. Names such as "hammer, saw" are other data."""
    if isinstance(value, str):
        return _text_defines_tools(value)
    first = value[0] if value and isinstance(value, list) else value
    if isinstance(first, dict):
        return not first.keys().isdisjoint(_TOOL_KEYS)
    return isinstance(first, str) and '"name"' in first


@lru_cache(maxsize=256)
def _text_defines_tools(text: str) -> bool:
    parsed = parse_cell(text)
    return '"name"' in text if isinstance(parsed, str) else defines_tools(parsed)


def tools_text(value: Any, changed: Counter[str]) -> str:
    """JSON text of the tools in a cell: "" if it is empty, and `NO_TOOLS` for an empty list."""
    text, unread = _from_text(value) if isinstance(value, str) else _from_value(value)
    for key in unread:
        changed[f"a tool's `{key}` left out; to keep it, put it into `description`"] += 1
    return text


def tools_of(values: Values, changed: Counter[str], *, is_named: bool) -> pa.Array:
    """A column that only has the name `tools`, and is not named in the recipe, may be any data."""

    def convert(value: Any) -> str:
        if is_named or value in ([], NO_TOOLS) or defines_tools(value):
            return tools_text(value, changed)
        return ""

    return converted("tools", pa.string(), convert, values)


def read_tools_file(location: str) -> str:
    """JSON text of the tools in the file that the option `tools` names."""
    file = DataFile(location)
    text = "\n".join(line for _, line in numbered_lines(file, None))
    try:
        value = json.loads(text)
        match value:
            case {"tools": list(listed)} | {"functions": list(listed)}:
                value = listed
        tools = tools_text(value, Counter())
    except json.JSONDecodeError as error:
        problem = f"this is not JSON ({error.msg}). `tools` names a file with a list of tools."
        raise InputError.at(str(file), error.lineno, problem) from None
    except ValueError as error:
        raise InputError.at(str(file), None, f"it {error}") from None
    if tools in ("", NO_TOOLS):
        raise InputError.at(str(file), None, "it defines no tool. Add one, or remove `tools`.")
    return tools


@lru_cache(maxsize=256)
def _from_text(text: str) -> tuple[str, frozenset[str]]:
    return _from_value(parse_cell(text) if text.strip() not in ("", "null") else None)


def _from_value(value: Any) -> tuple[str, frozenset[str]]:
    """The tools as text, and the keys of their records that are not read."""
    if value is None:
        return "", frozenset()
    records = [_record(tool) for tool in (value if isinstance(value, list) else [value])]
    functions: dict[str, dict[str, Any]] = {}
    for function in map(_function, records):
        if functions.setdefault(function["name"], function) != function:
            raise ValueError(f"defines the tool {function['name']!r:.80} twice. Rename one.")
    unread = {key for each in records for key in each.keys() - _KNOWN_KEYS if each[key]}
    tools = [{"type": "function", "function": function} for function in functions.values()]
    return json_text(tools), frozenset(unread)


def _record(tool: Any) -> dict[str, Any]:
    match parse_cell(tool):
        case {"function": {"name": str(name)} as record} | ({"name": str(name)} as record) if name:
            return dict(record)
    raise ValueError(
        f"holds {tool!r:.120}, which defines no tool. Give a JSON list of records, each with a "
        "`name`, a `description` and a JSON Schema under `parameters`."
    )


def _function(record: dict[str, Any]) -> dict[str, Any]:
    function = {"name": record["name"]}
    if record.get("description") is not None:
        function["description"] = record["description"]
    schemas = (record[key] for key in _SCHEMA_KEYS if record.get(key) not in (None, "", []))
    if (schema := parse_cell(next(schemas, None))) is None:
        return function
    if not isinstance(schema, dict):
        raise ValueError(
            f"gives the tool {record['name']!r:.80} the parameters {schema!r:.120}. They must be "
            'a JSON Schema, such as {"type": "object", "properties": {...}}.'
        )
    return {**function, "parameters": _without_nulls(schema) if _is_filled(schema) else schema}


def _is_filled(schema: Any) -> bool:
    """Whether Arrow has given each record the keys of all the others, with null for a value."""
    if isinstance(schema, list):
        return any(map(_is_filled, schema))
    return isinstance(schema, dict) and any(
        value is None or _is_filled(value)
        for key, value in schema.items()
        if key not in (*_MAY_BE_NULL, "examples")
    )


def _without_nulls(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_without_nulls, schema))
    if isinstance(schema, dict):
        return {key: _without_nulls(value) for key, value in schema.items() if value is not None}
    return schema
