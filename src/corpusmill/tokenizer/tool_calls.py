"""Tool calls in generated text."""

import json
import re
from typing import Any, NamedTuple, Self

Call = dict[str, Any]
"""A tool's `name`, and its `arguments` as a mapping."""

_BARE_CALL = re.compile(r'\{\s*"name"\s*:\s*"[^"]*"\s*,\s*"(arguments|parameters)"')
_DECODER = json.JSONDecoder()


class Reply(NamedTuple):
    """What the assistant says in one turn."""

    content: str
    calls: list[Call]
    malformed: bool = False
    """Whether it began a call that does not parse. All of its text is then in `content`."""


class CallFormat(NamedTuple):
    """Calls as JSON objects with a name and arguments, and the markers around them, if any."""

    opening: str
    closing: str

    @classmethod
    def of(cls, written: str) -> Self:
        """The format of one call as a chat template wrote it, perhaps as a list's only item."""
        before, after = written.partition("{")[0].strip(), written.rpartition("}")[2].strip()
        return cls(before.removesuffix("[").strip(), after.removeprefix("]").strip())

    def earliest_start(self, text: str) -> int:
        """Where a call begins or may yet begin in unfinished text; else the text's length."""
        marker = self.opening or "{"
        if (start := text.find(marker)) >= 0:
            return start
        tails = range(max(0, len(text) - len(marker)), len(text))
        return next((start for start in tails if marker.startswith(text[start:])), len(text))

    def parse(self, text: str, search_from: int = 0) -> Reply:
        content, calls, position = [text[:search_from]], [], search_from
        while (start := self._find(text, position)) is not None:
            content.append(text[position:start])
            try:
                found, position = self._calls_at(text, start)
            except (ValueError, RecursionError):
                return Reply(text, [], malformed=True)
            calls += found
        if not calls:
            return Reply(text, [])
        # Templates separate calls by white space, commas or semicolons.
        said = [part for part in (*content, text[position:]) if part.strip(",; \n")]
        return Reply("".join(said).strip(), calls)

    def _find(self, text: str, position: int) -> int | None:
        pattern = re.compile(re.escape(self.opening)) if self.opening else _BARE_CALL
        match = pattern.search(text, position)
        return match.start() if match else None

    def _calls_at(self, text: str, start: int) -> tuple[list[Call], int]:
        """The call or the list of calls after an opening marker, and where their text ends."""
        rest = text[start + len(self.opening) :].lstrip()
        value, end = _DECODER.raw_decode(rest)
        calls = [_call(each) for each in (value if isinstance(value, list) and value else [value])]
        rest = rest[end:].lstrip()
        if self.closing and not (rest.startswith(self.closing) or self.closing.startswith(rest)):
            raise ValueError("The call's JSON is followed by other text.")
        return calls, min(len(text), len(text) - len(rest) + len(self.closing))


def _call(value: Any) -> Call:
    match value:
        case {"name": str(name), "arguments": dict(arguments)}:
            pass
        case {"name": str(name), "parameters": dict(arguments)}:
            pass
        case _:
            raise ValueError("A call needs a name and an object of arguments.")
    call = {"name": name, "arguments": arguments}
    # Python reads NaN and half of a surrogate pair, but no client could be sent them.
    json.dumps(call, allow_nan=False, ensure_ascii=False).encode()
    return call


def calls_in(message: dict[str, Any]) -> list[Call]:
    """A stored message has its calls as JSON text."""
    return list(json.loads(message.get("tool_calls") or "[]"))


def in_openai_layout(call: Call) -> dict[str, Any]:
    return {"type": "function", "function": call}
