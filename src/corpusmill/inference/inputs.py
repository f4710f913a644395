"""Validating the inputs of `predict`, and converting them to rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from corpusmill.corpora.converting.conversations import check_results, message_list, with_context
from corpusmill.corpora.converting.tool_definitions import NO_TOOLS, defines_tools, tools_text
from corpusmill.corpora.converting.values import STRINGS
from corpusmill.data.chat_rows import CALLING_MESSAGES, MESSAGES, type_for, with_structures
from corpusmill.objectives import Objective
from corpusmill.objectives.common.base import Answer
from corpusmill.utils.errors import InputError

Record = dict[str, Any]

_LIST_TYPES = {"tokens": STRINGS, "messages": MESSAGES}
_DESCRIBED = {
    "tokens": "tokens (a sentence, or a list of words)",
    "messages": "messages (a list of role and content)",
}


class InputShape:
    def __init__(self, objective: Objective, trained_with: Sequence[str]) -> None:
        """`trained_with` are the input roles that all of the model's corpora had."""
        self._objective = objective
        self.roles: Sequence[str] = objective.inputs
        """Those of a record that reach the model."""
        self.usual = list(trained_with or objective.inputs[:1])
        self.keys: Sequence[str] = self.usual
        """The names under which a user may give the usual input."""
        others = ([r for r in objective.inputs if r in form] for form in objective.roles.forms)
        self._forms = [
            self.usual,
            *(form for form in others if form and not {*form} & {*self.usual}),
        ]

    def with_type(self, input_type: str | None) -> Self:
        """The shape of inputs that are all queries, or all documents."""
        if input_type is not None:
            raise InputError("Only an embedding model takes an input type. Ask without one.")
        return self

    def sample(self) -> Record:
        """Some valid input."""
        return dict.fromkeys(self.usual, "a")

    def with_input(self, answer: Answer, record: Record, given: Mapping[str, Any]) -> Answer:
        """An answer after its input, and after the given keys that are no input, such as an id."""
        shown = self._shown(record, given)
        others = {
            f"input_{key}" if key in answer else key: value
            for key, value in given.items()
            if key not in shown
        }
        return others | shown | answer

    def _shown(self, record: Record, given: Mapping[str, Any]) -> Record:
        shown = dict(record)
        if "tools" not in given:  # They are the model's own, and the same for every input.
            shown.pop("tools", None)
        return with_structures(shown)

    def record(self, given: Any) -> Record:
        """The row for a text, a list of tokens or messages, or a mapping by role."""
        if not isinstance(given, Mapping):
            is_list = not isinstance(given, str)
            role = next((r for r in self._objective.inputs if is_list and r in _LIST_TYPES), None)
            given = {role or self.usual[0]: given}
        elif "tokens" in self.usual and given.get("tokens") is None and "text" in given:
            given = {"tokens": given["text"]}
        elif "prompt" in self._objective.roles.allowed and given.get("messages") is None:
            given = {**given, "messages": given.get("prompt", given.get("source"))}
        # A data frame has NaN where a row lacks a role.
        present = {k: v for k, v in given.items() if v is not None and not isinstance(v, float)}
        tools = self._tools(present.pop("tools", None))
        has_context = "messages" in self.usual and present.keys() & {"system", "history"}
        if (tools or has_context) and present.keys() & {"messages", "source"}:
            conversation = {"messages": self._conversation(present, tools)}
            return conversation | ({"tools": tools} if tools else {})
        for form in self._forms:
            if all(role in present for role in form):
                extra = [role for role in self._objective.roles.optional if role in present]
                roles = [role for role in self._objective.inputs if role in (*form, *extra)]
                record = {role: self._value(role, present[role]) for role in roles}
                return _text_of_tokens(present) | record if "tokens" in roles else record
        raise self._error()

    def _tools(self, value: Any) -> str:
        """JSON text of the given tools, or else of the model's own. Empty if there are neither."""
        if "tools" not in self._objective.inputs:
            return ""
        config, value = self._objective.task_config, _as_python(value)
        try:
            # For a model that has never seen a tool, the key may be other data.
            is_read = config.get("tool_calls") or defines_tools(value)
            tools = tools_text(value, Counter()) if is_read else ""
        except ValueError as error:
            raise InputError(f"'tools' {error}") from None
        return tools or config.get("tools", "")

    def _conversation(self, given: Record, tools: str) -> list[Record]:
        messages = self._value("messages", given.get("messages", given.get("source")), tools)
        try:
            return message_list(with_context(messages, given))
        except ValueError as error:
            raise InputError(f"An input {error}") from None

    def _value(self, role: str, value: Any, tools: str = "") -> Any:
        value = _as_python(value)
        if isinstance(value, str):
            return self._objective.input_of(value)[role] if role in _LIST_TYPES else value
        is_list = isinstance(value, list)
        if role == "tokens" and is_list and all(isinstance(word, str) for word in value):
            return list(value)
        if role == "messages" and is_list and value:
            try:
                messages = message_list(value, tools)
                check_results(messages)
            except ValueError as error:
                raise InputError(f"'messages' {error}") from None
            return messages
        raise self._error()

    def _error(self) -> InputError:
        forms = (
            " and ".join(_DESCRIBED.get(role, f"a text for the role '{role}'") for role in form)
            for form in self._forms
        )
        return InputError(f"Each input needs {', or '.join(forms)}.")


def _as_python(value: Any) -> Any:
    """A data frame holds lists as numpy arrays, at any depth."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else _as_python(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _as_python(item) for key, item in value.items()}
    return value


def _text_of_tokens(given: Record) -> Record:
    """The text that a tagger's character offsets point into, if the user gave one."""
    texts = [given[role] for role in ("tokens", "text") if isinstance(given.get(role), str)]
    return {"text": texts[0]} if texts else {}


def table_of(records: Sequence[Record], inputs: Sequence[str]) -> pa.Table:
    """The records must all have the same roles. Those that are no `inputs` are left out."""
    roles = [role for role in records[0] if role in inputs]
    types = {role: _LIST_TYPES.get(role, pa.string()) for role in roles}
    if "messages" in roles and type_for([r["messages"] for r in records]) == CALLING_MESSAGES:
        types["messages"] = CALLING_MESSAGES
    if "messages" in roles and "tools" in inputs and any("tools" in each for each in records):
        types["tools"] = pa.string()
        own = (each.get("tools", "") for each in records)
        tools = ("" if text == NO_TOOLS else text for text in own)
        records = [{**each, "tools": text} for each, text in zip(records, tools, strict=True)]
    schema = pa.schema(types)
    return pa.Table.from_pylist(records, schema)
