"""The calls in an assistant's turn, from any of the usual layouts, and their results' order."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from corpusmill.corpora.converting.cells import parse_cell

_TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)
_REASONING = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]
    id: str | None
    is_from_text: bool
    """Whether the file has the arguments as JSON text, which no table format has changed."""


class Result(NamedTuple):
    """What a tool's turn says about the call that it answers."""

    id: str | None
    name: str | None


def calls_of(value: Any) -> list[Call]:
    """The calls in a value that holds one, or a list of them, or JSON text of either."""
    is_text = isinstance(value, str)
    parsed = parse_cell(value)
    return [_call(each, is_text) for each in (parsed if isinstance(parsed, list) else [parsed])]


def text_and_calls(value: Any) -> tuple[str, list[Call]]:
    """Of a turn with the role `function_call`. LLaMA-Factory allows reasoning and tags in it."""
    text = ""
    if isinstance(value, str) and (reasoning := _REASONING.match(value)):
        text, value = reasoning[0].strip(), value[reasoning.end() :]
    if isinstance(parse_cell(value), str) and (tagged := _TAGGED_CALL.findall(value)):
        around = "\n".join(filter(None, [text, _TAGGED_CALL.sub("", value).strip()]))
        return around, [call for each in tagged for call in calls_of(each)]
    return text, calls_of(value) or [_call(value, is_text=False)]


def _call(value: Any, is_text: bool) -> Call:
    record = parse_cell(value)
    match record:
        case {"function": {"name": str(name)} as function} | ({"name": str(name)} as function) if (
            name.strip()
        ):
            given = (function.get(key) for key in ("arguments", "input", "args", "parameters"))
            arguments: Any = next((each for each in given if each is not None), {})
            is_text = is_text or isinstance(value, str) or isinstance(arguments, str)
            return Call(name, _arguments(name, arguments), id_text(record.get("id")), is_text)
    raise ValueError(
        f"has the call {value!r:.120}. A call is a JSON record with the tool's `name` and its "
        "`arguments`. Correct it, or remove the conversation."
    )


def id_text(value: Any) -> str | None:
    return None if value in (None, "") else str(value)


def _arguments(name: str, given: Any) -> dict[str, Any]:
    arguments = given
    if isinstance(given, str):
        try:
            arguments = json.loads(given.strip() or "{}")
        except (ValueError, RecursionError):
            arguments = None
    if not isinstance(arguments, dict):
        raise ValueError(
            f"calls {name!r:.80} with the arguments {given!r:.120}, which are not a JSON object. "
            'Write them as in {"city": "Oslo"}, or remove the conversation.'
        )
    return arguments


def has_foreign_nulls(call: Call, schema: Any) -> bool:
    """Whether an argument that the tool does not have is null, which Arrow must have added."""
    known = schema.get("properties") if isinstance(schema, Mapping) else None
    if call.is_from_text or not isinstance(known, Mapping):
        return False
    return any(value is None and key not in known for key, value in call.arguments.items())


def without_filling(value: Any, schema: Any) -> Any:
    """Arguments as they were before Arrow gave those of all calls one type.

    It adds the keys of other calls with null for a value, and turns 3 into 3.0 beside a 2.5.
    """
    schema = schema if isinstance(schema, Mapping) else {}
    if isinstance(value, list):
        return [without_filling(item, schema.get("items")) for item in value]
    if isinstance(value, dict):
        required, known = schema.get("required"), schema.get("properties")
        return {
            key: without_filling(item, known.get(key) if isinstance(known, Mapping) else None)
            for key, item in value.items()
            if item is not None or (isinstance(required, list) and key in required)
        }
    is_whole = isinstance(value, float) and value.is_integer()
    return int(value) if is_whole and schema.get("type") in ("integer", "int") else value


def order_of_results(calls: Sequence[Call], results: Sequence[Result]) -> list[int]:
    """The positions of the results, in the order of the calls that they answer."""
    for made, answered in (
        ([call.id for call in calls], [result.id for result in results]),
        ([call.name for call in calls], [result.name for result in results]),
    ):
        # Some logs give every call the same id, which then says nothing.
        if None in (*made, *answered) or len(set(made)) < len(made):
            continue
        if set(answered) == set(made[: len(answered)]) and len(set(answered)) == len(answered):
            return [answered.index(each) for each in made[: len(answered)]]
        if made[0] == calls[0].id or set(answered) <= set(made):
            raise ValueError(
                f"has results for {answered!r:.120} after the calls {made!r:.120}. Give each call "
                "one result, or remove the conversation."
            )
    return list(range(len(results)))
