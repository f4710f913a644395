"""What a report shows of one conversation."""

import json
from collections.abc import Iterator

from corpusmill.objectives.causal_lm.call_scores import MALFORMED, Said, as_text, calls_of
from corpusmill.objectives.common.explaining import PREDICTION, REFERENCE, Field, Mark
from corpusmill.tokenizer.chat import Messages, response_indices
from corpusmill.tokenizer.tool_calls import calls_in

_EARLIER_TURN_CHARACTERS = 80


def prompt_field(messages: Messages, response: int = -1) -> Field:
    """The turns before a response. The earlier ones, such as a system prompt, are cut."""
    responses = response_indices(messages)
    *earlier, last = messages[: responses[response]] if responses else messages
    if not earlier:
        return Field("prompt", last["content"])
    lines = []
    for turn in earlier:
        called = [f"(calls {call['name']})" for call in calls_in(turn)]
        lines.append(" ".join([f"{turn['role']}:", _beginning(turn["content"]), *called]))
    return Field("prompt", "\n".join([*lines, f"{last['role']}: {last['content']}"]))


def _beginning(text: str) -> str:
    # The cut is at a space, so that a URL stays whole and its secrets can be redacted.
    space = text.find(" ", _EARLIER_TURN_CHARACTERS)
    return text if space < 0 else f"{text[:space]} …"


def call_fields(predicted: Said, reference: Said) -> list[Field]:
    """Both turns, with a mark on each tool name and argument that the other lacks."""
    text = as_text(predicted)
    marks = [Mark(*span, "wrong", "not expected") for span in _only_in(predicted, reference)]
    if isinstance(predicted, dict) and predicted.get(MALFORMED):
        marks = [Mark(0, len(text), "wrong", "does not parse")]
    missed = [Mark(*span, "missed", "expected") for span in _only_in(reference, predicted)]
    return [Field(PREDICTION, text, marks), Field(REFERENCE, as_text(reference), missed)]


def _only_in(said: Said, other: Said) -> Iterator[tuple[int, int]]:
    text = as_text(said)
    for call in calls_of(said):
        start = text.rindex(json.dumps(call, ensure_ascii=False))
        given = [each["arguments"] for each in calls_of(other) if each["name"] == call["name"]]
        parts = [
            {name: value}
            for name, value in call["arguments"].items()
            if not any(each.get(name) == value for each in given)
        ]
        for part in parts if given else [{"name": call["name"]}]:
            written = json.dumps(part, ensure_ascii=False)[1:-1]
            found = text.index(written, start)
            yield found, found + len(written)
