"""Redacting a conversation with tools, whose calls and results must stay valid JSON."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from corpusmill.data.chat_rows import Message
from corpusmill.transforms.redact.items import Item, Kind, with_markers

Find = Callable[[str], list[Item]]
_Change = Callable[[str, str], str]
"""Gives the new text of a value. Its second argument is the key that the value is under."""

_NUMBERS = ("phone", "card")
_BETWEEN_DIGITS = r"[ ()./-]{0,3}"
_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z])(?=[A-Z])")


def redact_conversation(messages: list[Message], find: Find) -> list[Kind]:
    """Change the messages in place, and return the kinds of the items.

    A number may be known for a phone's only by a word before it, or only by its argument's name.
    So what is found in one place is replaced in all, and a call still agrees with its request.
    """
    kinds: list[Kind] = []
    numbers: dict[str, Kind] = {}

    def replace_items(text: str, key: str) -> str:
        items = _items_under(key, text, find)
        for start, end, kind in items:
            kinds.append(kind)
            if kind in _NUMBERS and (digits := re.sub(r"\D", "", text[start:end])):
                numbers[digits] = kind
        return with_markers(text, items)

    def replace_repeats(text: str, key: str) -> str:
        for digits in sorted(numbers, key=len, reverse=True):
            items = list(_occurrences(digits, numbers[digits], text))
            kinds.extend(item.kind for item in items)
            text = with_markers(text, items)
        return text

    _change_messages(messages, replace_items)
    if numbers:
        _change_messages(messages, replace_repeats)
    return kinds


def redact_tools(tools: str, find: Find) -> tuple[str, list[Kind]]:
    """A description or an `enum` may have an item. A number in a schema is a limit, and stays."""
    kinds: list[Kind] = []

    def replace_items(text: str, key: str) -> str:
        items = find(text)
        kinds.extend(item.kind for item in items)
        return with_markers(text, items)

    redacted = _changed(json.loads(tools), "", replace_items, with_numbers=False)
    return json.dumps(redacted, ensure_ascii=False), kinds


def _items_under(key: str, text: str, find: Find) -> list[Item]:
    """The key stands before the value as a word would, as in "phone number: 5550123"."""
    if not key:
        return find(text)
    cue = f"{_WORD_BOUNDARY.sub(' ', key)}: "
    found = (item for item in find(cue + text) if item.end > len(cue))
    return [Item(max(start - len(cue), 0), end - len(cue), kind) for start, end, kind in found]


def _occurrences(digits: str, kind: Kind, text: str) -> Iterator[Item]:
    for found in re.finditer(rf"(?<!\d)[+(]?{_BETWEEN_DIGITS.join(digits)}(?!\d)", text):
        yield Item(*found.span(), kind)


def _change_messages(messages: list[Message], change: _Change) -> None:
    for message in messages:
        if message["role"] == "tool":
            message["content"] = _changed_result(message["content"], "", change)
        else:
            message["content"] = change(message["content"], "")
        if message.get("tool_calls"):
            calls = json.loads(message["tool_calls"])
            for call in calls:
                call["arguments"] = _changed(call["arguments"], "", change)
            message["tool_calls"] = json.dumps(calls, ensure_ascii=False)


def _changed_result(text: str, key: str, change: _Change) -> str:
    """JSON is changed value by value, because its escapes can hide an item. So is JSON in JSON."""
    if text.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            before = json.loads(text)
            after = _changed(before, key, change)
            if after == before:
                return text
            written = json.dumps(after, ensure_ascii=False)
            # An escape may stand for half of a surrogate pair, which only an escape can hold.
            return written.encode(errors="backslashreplace").decode()
    return change(text, key)


def _changed(value: Any, key: str, change: _Change, *, with_numbers: bool = True) -> Any:
    if isinstance(value, dict):
        return {
            change(name, ""): _changed(item, name, change, with_numbers=with_numbers)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_changed(item, key, change, with_numbers=with_numbers) for item in value]
    if isinstance(value, str):
        return _changed_result(value, key, change)
    is_whole = type(value) is int or (type(value) is float and value.is_integer())
    if is_whole and with_numbers and (text := change(str(int(value)), key)) != str(int(value)):
        return text
    return value
