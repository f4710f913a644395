"""Validating the inputs of `predict`, and converting them to rows."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from corpusmill.corpora.converting.conversations import MESSAGES, message_list, with_context
from corpusmill.corpora.converting.values import STRINGS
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
        self._forms = [self.usual, *(form for form in others if not {*form} & {*self.usual})]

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
        return record

    def record(self, given: Any) -> Record:
        """The row for a text, a list of tokens or messages, or a mapping by role."""
        if not isinstance(given, Mapping):
            is_list = not isinstance(given, str)
            role = next((r for r in self._objective.inputs if is_list and r in _LIST_TYPES), None)
            given = {role or self.usual[0]: given}
        elif "tokens" in self.usual and given.get("tokens") is None and "text" in given:
            given = {"tokens": given["text"]}
        # A data frame has NaN where a row lacks a role.
        present = {k: v for k, v in given.items() if v is not None and not isinstance(v, float)}
        if "messages" in self.usual and present.keys() & {"system", "history"}:
            present = self._with_context(present)
        for form in self._forms:
            if all(role in present for role in form):
                extra = [role for role in self._objective.roles.optional if role in present]
                roles = [role for role in self._objective.inputs if role in (*form, *extra)]
                record = {role: self._value(role, present[role]) for role in roles}
                return _text_of_tokens(present) | record if "tokens" in roles else record
        raise self._error()

    def _with_context(self, given: Record) -> Record:
        if (prompt := given.get("messages", given.get("source"))) is None:
            return given
        messages = self._value("messages", prompt)
        try:
            return {"messages": with_context(messages, given)}
        except ValueError as error:
            raise InputError(f"An input {error}") from None

    def _value(self, role: str, value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, str):
            return self._objective.input_of(value)[role] if role in _LIST_TYPES else value
        is_list = isinstance(value, list | tuple)
        if role == "tokens" and is_list and all(isinstance(word, str) for word in value):
            return list(value)
        if role == "messages" and is_list and value:
            try:
                return message_list(list(value))
            except ValueError as error:
                raise InputError(f"'messages' {error}") from None
        raise self._error()

    def _error(self) -> InputError:
        forms = (
            " and ".join(_DESCRIBED.get(role, f"a text for the role '{role}'") for role in form)
            for form in self._forms
        )
        return InputError(f"Each input needs {', or '.join(forms)}.")


def _text_of_tokens(given: Record) -> Record:
    """The text that a tagger's character offsets point into, if the user gave one."""
    texts = [given[role] for role in ("tokens", "text") if isinstance(given.get(role), str)]
    return {"text": texts[0]} if texts else {}


def table_of(records: Sequence[Record], inputs: Sequence[str]) -> pa.Table:
    """The records must all have the same roles. Those that are no `inputs` are left out."""
    roles = [role for role in records[0] if role in inputs]
    schema = pa.schema([(role, _LIST_TYPES.get(role, pa.string())) for role in roles])
    return pa.Table.from_pylist(records, schema)
