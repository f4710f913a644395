"""The rows to predict on: every column as the file has it, and the model's input for each row."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from corpusmill.api.tables.search_columns import TITLE_AND_TEXT, describe_column, search_columns
from corpusmill.api.tables.word_rows import Sentences
from corpusmill.corpora.converting.values import as_list
from corpusmill.corpora.reader import Batch, TypedText, Values
from corpusmill.corpora.sources import DataSource
from corpusmill.data.roles import Roles
from corpusmill.evaluation.user_file import ModelFileReader, UserFile
from corpusmill.inference.inputs import Record
from corpusmill.inference.predictor import Predictor
from corpusmill.objectives.common.collection import DOCUMENT

_DELIMITED = ("csv", "tsv", None)
_PLAIN_TEXT = ("text", "paragraphs", "document")


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one file."""

    file: str
    lines: Sequence[int]
    columns: dict[str, Values]
    inputs: list[Record | None]
    """None where the input is empty."""
    is_untyped: bool = False
    """Whether the file holds numbers as text, as CSV does."""
    sentences: list[int] | None = None
    """If each row is one word for a tagger: the number of its sentence."""


def free_name(name: str, taken: Iterable[str]) -> str:
    """The name, or NAME_2 and so on. Case does not count, as in databases and spreadsheets."""
    used = {each.casefold() for each in taken}
    free, number = name, 1
    while free.casefold() in used:
        number += 1
        free = f"{name}_{number}"
    return free


class TableRows:
    """The rows of a user's files, which can be read any number of times."""

    def __init__(self, predictor: Predictor, reader: ModelFileReader, file: UserFile) -> None:
        self._predictor, self._reader = predictor, reader
        self._task_roles = predictor.objective.roles
        if self._task_roles.are_for_search:
            file, self._roles = search_columns(predictor.shape, reader, file)
        else:
            self._roles = _input_roles(predictor, file.options.get("format") in _PLAIN_TEXT)
        # The label and the id are columns like any other here, and need not be there.
        unused = set(self._task_roles.in_files) - set(self._roles.in_files)
        given = file.options.get("columns", {})
        columns = {role: column for role, column in given.items() if role not in unused}
        file = replace(file, options={**file.options, "columns": columns | {"id": []}})
        self.sources = reader.verbatim_sources(file, self._roles)
        self.left_out: Counter[str] = Counter()
        """The lines that the last pass found to be no rows, by reason."""

    def describe_inputs(self) -> str:
        """For a search model, which columns it reads as what."""
        columns = self.sources[0].options.columns or {}
        return " and ".join(describe_column(role, columns) for role in self._roles.forms[0])

    def __iter__(self) -> Iterator[Rows]:
        self.left_out = Counter()
        for source in self.sources:
            sentences = Sentences(source)
            for batch, table in self._reader.verbatim(source, self._roles, self.left_out):
                columns = _columns(batch, source)
                inputs = self._inputs(table, len(batch.lines), source)
                lines = list(map(int, as_list(batch.lines)))
                is_untyped = source.options.format in _DELIMITED
                numbers = sentences.numbers(batch, inputs)
                yield Rows(source.name, lines, columns, inputs, is_untyped, numbers)

    def _inputs(
        self, table: pa.Table | None, count: int, source: DataSource
    ) -> list[Record | None]:
        inputs: list[Record | None] = [None] * count
        # Training reads a CRLF in a table's cell as LF, unless it needs character offsets.
        is_grid = source.options.format in (*_DELIMITED, "xlsx")
        needs_lf = is_grid and "spans" not in self._task_roles.in_files
        has_titles = (source.options.columns or {}).get(DOCUMENT) == TITLE_AND_TEXT
        for row in table.to_pylist() if table else ():
            position = row.pop("_line")
            if needs_lf:
                row = {k: v.replace("\r\n", "\n") if type(v) is str else v for k, v in row.items()}
            if has_titles:
                row[DOCUMENT] = row[DOCUMENT].strip()  # As BEIR does, where a title is empty.
            is_bare_text = "text" in row and source.options.format in _PLAIN_TEXT
            inputs[position] = self._predictor.shape.record(row["text"] if is_bare_text else row)
        return inputs


def _input_roles(predictor: Predictor, is_plain_text: bool) -> Roles:
    """The task's roles without those that hold the right answer."""
    objective = predictor.objective
    optional = objective.roles.optional
    usual = tuple(role for role in predictor.shape.usual if role not in optional)
    others = [tuple(r for r in form if r in objective.inputs) for form in objective.roles.forms]
    forms = [usual, *filter(None, others)]
    if objective.roles.are_for_preference:
        forms.insert(0, ("prompt",))
    if "spans" in objective.roles.in_files:
        is_first = predictor.config.task_config.get("from_spans")
        forms.insert(0 if is_first else len(forms), ("text",))
        optional += ("sentence_id",)
    elif is_plain_text and len(usual) == 1:
        forms.append(("text",))
    return Roles(tuple(dict.fromkeys(forms)), optional)


def _columns(batch: Batch, source: DataSource) -> dict[str, Values]:
    columns: dict[str, Values] = {}
    if source.options.format in _PLAIN_TEXT:
        columns["file"] = [source.name] * len(batch.lines)
    for position, name in enumerate(batch.names):
        values = batch.column(position)
        if source.options.format == "xlsx":
            values = [each.value if type(each) is TypedText else each or None for each in values]
        columns[free_name(name, [*columns, *batch.names]) if name in columns else name] = values
    return columns
