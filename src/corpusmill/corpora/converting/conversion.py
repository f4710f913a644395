"""Choosing, for each role of a file, the conversion that its values need."""

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.columns import (
    CARRIED,
    TASK,
    ColumnError,
    Selection,
    tools_columns,
    values_of,
)
from corpusmill.corpora.converting import conversations, label_studio, preferences, search_rows
from corpusmill.corpora.converting import values as types
from corpusmill.corpora.converting.label_cells import LabelColumn
from corpusmill.corpora.converting.text_lists import TextColumn, first_value, joined, parsed_where
from corpusmill.corpora.converting.tool_definitions import NO_TOOLS, tools_of
from corpusmill.corpora.converting.values import RowError, as_list, converted
from corpusmill.corpora.options import Template
from corpusmill.corpora.reader import Batch, Request, Values

_TABLE_FORMATS = ("csv", "tsv", "xlsx", "sqlite")
_DOCCANO_COLUMNS = ({"text", "label", "Comments"}, {"text", "cats", "Comments"})


class Converter:
    """Gives a batch's values the types of their roles. A file's first batch decides how."""

    def __init__(self, first: Batch, selection: Selection, request: Request) -> None:
        self._first, self._request = first, request
        self._columns = {
            role: column
            for role, column in selection.columns.items()
            if role in CARRIED or not role.startswith("_")
        }
        self._named_tools = self._columns.pop("tools", None)
        self._takes_tools = "tools" in request.roles.allowed and "text" not in self._columns
        if request.tools and not self._takes_tools:
            raise ColumnError("only conversations take `tools`. Remove the option.")
        self._is_doccano = any(names <= set(first.names) for names in _DOCCANO_COLUMNS)
        self._is_chat = "messages" in request.roles.allowed and "text" not in self._columns
        self._wrapped = set(filter(self._holds_control_records, ("label", "target")))
        self._prompts_are_turns = self._holds_turns("source")
        self._labels = LabelColumn(as_written=not self._is_cell("label"))
        self._texts: dict[str, TextColumn] = {}
        has_context = bool(self._columns.keys() & {"system", "history"})
        has_turns = self._prompts_are_turns or self._holds_turns("target")
        self.joins_turns = has_context or has_turns
        """Whether the roles are parts of a conversation, for `conversations.join_turns`."""

    def columns(self, batch: Batch) -> dict[str, pa.Array]:
        """There is a column `tools` only if some row of the batch has any."""
        columns = self._tools(batch) if self._takes_tools else {}
        # Answers are checked against their context, so they go last.
        for role in sorted(self._columns, key=lambda role: role == "answers"):
            values = self._values(role, batch)
            if role in self._wrapped:
                values = list(map(label_studio.unwrap, as_list(values)))
            columns[role] = self._typed(role, values, columns)
        return columns

    def state(self) -> object:
        """All that one batch can change for the later ones."""
        return [dict(vars(column)) for column in (self._labels, *self._texts.values())]

    def _tools(self, batch: Batch) -> dict[str, pa.Array]:
        """Each batch is searched for them, since the first rows of a file may have none."""
        request = self._request
        if self._named_tools is None:
            names = tools_columns(batch.names, request.options.columns or {})
            found = [values_of(name, batch, batch) for name in names]
        else:
            found = [values_of(self._named_tools, batch, self._first)]
        # In an input to answer, an empty list turns the model's own tools off.
        unset = pa.array([""] if request.verbatim else ["", NO_TOOLS])
        tools = pa.repeat(request.tools, len(batch.lines))
        for values in reversed(found):
            own = tools_of(values, request.changed, is_named=self._named_tools is not None)
            tools = pc.if_else(pc.is_in(own, unset), tools, own)
        return {"tools": tools} if pc.not_equal(tools, "").true_count else {}

    def _values(self, role: str, batch: Batch) -> Values:
        column = self._columns[role]
        if role == "negative" and isinstance(column, list):
            cells = (as_list(values_of(each, batch, self._first)) for each in column)
            return list(map(list, zip(*cells, strict=True)))
        return values_of(column, batch, self._first)

    def _typed(self, role: str, values: Values, columns: dict[str, pa.Array]) -> pa.Array:
        changed = self._request.changed
        match role:
            case "label":
                return self._label(values)
            case "tokens":
                return converted(role, types.STRINGS, types.word_list, values)
            case "tags":
                return converted(role, types.STRINGS, types.tag_list, values)
            case "features":
                return converted(role, types.STRINGS, types.feature_list, values)
            case "answers":
                return converted(role, types.ANSWERS, types.answer_list, values, columns["context"])
            case "positive" | "negative" if self._request.roles.are_for_search:
                in_table = self._request.options.format in _TABLE_FORMATS
                is_template = isinstance(self._columns[role], Template)
                return search_rows.documents(role, values, are_printed=in_table and not is_template)
            case "relevance" if self._request.roles.are_for_search:
                return converted(role, pa.int32(), search_rows.relevance, values)
            case "prompt" | "chosen" | "rejected":
                # Beside a plain prompt, an answer that spells out turns may be the very text.
                is_plain = "prompt" in self._columns and not self._holds_turns("prompt")
                are_printed = self._request.options.format in _TABLE_FORMATS or not is_plain
                tools = columns.get("tools")
                return preferences.turns_in(role, values, changed, tools, are_printed=are_printed)
            case "system" if "system" not in (self._request.options.columns or {}):
                prompts = conversations.without_names(values, changed)
                return conversations.turns_of(role, prompts, changed)
            case "messages" | "system" | "history":
                return conversations.turns_of(role, values, changed, columns.get("tools"))
            case "source" | "target" if self.joins_turns:
                if self._prompts_are_turns and not _are_structs(values):
                    values = parsed_where(conversations.is_conversation, values, role)
                elif role == "source" and joined(values) is not None:
                    values = self._text(role, values)
                return conversations.turns_of(role, values, changed, columns.get("tools"))
            case "target" if self._is_doccano and self._columns[role] == "label":
                _refuse_joined_targets(values)
        if role in CARRIED:
            return types.texts(values, role.removeprefix("_"))
        return self._text(role, values)

    def _text(self, role: str, values: Values) -> pa.Array:
        if role not in self._texts:
            in_table = self._request.options.format in _TABLE_FORMATS and self._is_cell(role)
            self._texts[role] = TextColumn(role, values, in_table=in_table)
        return self._texts[role].convert(values, self._request.changed)

    def _label(self, values: Values) -> pa.Array:
        if isinstance(self._columns["label"], list):
            return values
        if self._is_doccano:
            # doccano also exports the texts that nobody has labelled yet.
            values = [None if value == [] else value for value in as_list(values)]
        return self._labels.convert(values)

    def _is_cell(self, role: str) -> bool:
        """Whether the role has one column's values. A template's result is always plain text."""
        return role in self._columns and not isinstance(self._columns[role], Template | list)

    def _first_values(self, role: str) -> Values:
        if not self._is_cell(role):
            return []
        return values_of(self._columns[role], self._first, self._first)

    def _holds_control_records(self, role: str) -> bool:
        if TASK in self._first.names:
            return self._is_cell(role)
        # An export may have lost its ids. Other targets that look like this are text.
        labels = as_list(self._first_values(role)) if role == "label" else []
        return any(label_studio.unwrap(label) is not label for label in labels)

    def _holds_turns(self, role: str) -> bool:
        value = first_value(self._first_values(role)) if self._is_chat else None
        # A target that spells out a conversation may be the very text to generate.
        is_text = role == "target" and isinstance(value, str)
        return not is_text and conversations.is_conversation(value)


def _are_structs(values: Values) -> bool:
    return isinstance(values, pa.Array) and pa.types.is_nested(values.type)


def _refuse_joined_targets(values: Values) -> None:
    for index, value in enumerate(as_list(values)):
        if isinstance(value, str) and "#" in value:
            raise RowError(
                index,
                f"'label' holds {value!r:.120}, and doccano's CSV joins several texts with '#'. "
                'Export JSONL instead. If this is one text, set `target: {template: "{label}"}`.',
            )
