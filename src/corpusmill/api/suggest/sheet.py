"""The table to label: the file's columns, the model's guess, and the recipe's own columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from corpusmill.api.suggest.columns import TrainingFile, is_among, is_single, names_of
from corpusmill.api.suggest.pool import Candidate
from corpusmill.api.tables.cells import cell_text
from corpusmill.api.tables.rows import Rows, free_name
from corpusmill.api.tables.writers import Writer
from corpusmill.corpora.columns import plain_name
from corpusmill.corpora.options import Column, Template
from corpusmill.objectives.common.base import Answer
from corpusmill.objectives.common.labels import LabelScheme

# The read options under which a recipe reads what we write, by extension.
_FITTING_OPTIONS: dict[str, dict[str, Any]] = {
    "csv": {"format": "csv", "delimiter": ",", "quoting": "csv"},
    "tsv": {"format": "tsv", "delimiter": "\t", "quoting": "csv"},
}
_ALWAYS_FITTING = {"header": True, "encoding": "utf-8"}
_HARMLESS_OPTIONS = ("empty", "extra_cells")
_NO_VALUE = {"", "-1", "[]"}


@dataclass
class Sheet:
    rows: Sequence[Candidate]
    columns: dict[str, list[Any]]
    label_names: list[str] = field(default_factory=list)
    guess_name: str = "guess"
    missing: list[str] = field(default_factory=list)
    """Columns that the recipe requires and the file lacks. They are added empty."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The file's columns that gave their name up to one of the recipe's."""
    roles: dict[str, Any] = field(default_factory=dict)
    """A recipe's `columns` for this table."""
    has_recipe_columns: bool = True

    def write(self, writer: Writer, is_untyped: bool) -> None:
        writer.write(list(self.columns.values()), is_untyped)
        writer.finish()

    def check(self, writer: type[Writer]) -> None:
        for count, row in enumerate(self.rows, start=1):
            cells = {name: [values[count - 1]] for name, values in self.columns.items()}
            writer.check(Rows(row.file, [row.line], dict(cells), [row.input]), count)

    def put(self, name: str, values: list[Any]) -> None:
        """Add a column last. One that a recipe would take for it is renamed, if it says more."""
        for old in [each for each in self.columns if plain_name(each) == plain_name(name)]:
            cells = self.columns[old]
            if cells == values or {cell_text(cell).strip() for cell in cells} <= _NO_VALUE:
                del self.columns[old]
            else:
                self.renamed[old] = new = free_name(old, self.columns)
                self.columns = {new if key == old else key: v for key, v in self.columns.items()}
        self.columns[name] = values


def build_sheet(
    rows: Sequence[Candidate],
    names: Sequence[str],
    read_from: Mapping[str, Column],
    training: TrainingFile,
    guesses: Sequence[tuple[str, float]],
) -> Sheet:
    """`names` are the file's columns, and `read_from` says which of them gave each input role."""
    sheet = Sheet(rows, {name: [row.cells.get(name) for row in rows] for name in names})
    for role in rows[0].input:
        column = training.column(role)
        is_there = read_from.get(role, role) == column and is_among(column, names)
        if not is_there:
            # A template's columns cannot be recovered from its result.
            sheet.has_recipe_columns &= is_single(column)
            column = str(column) if is_single(column) else role
            sheet.put(column, [row.input[role] for row in rows])
        sheet.roles[role] = _as_setting(column)
    label = training.column("label")
    sheet.label_names, sheet.roles["label"] = names_of(label), _as_setting(label)
    for name in training.required:
        if not is_among(name, [*sheet.columns, *sheet.label_names]):
            sheet.missing.append(name)
            sheet.columns[name] = [None] * len(rows)
    sheet.guess_name = free_name("guess", [*sheet.columns, *sheet.label_names])
    sheet.columns[sheet.guess_name] = [guess for guess, _ in guesses]
    score_name = free_name("guess_score", [*sheet.columns, *sheet.label_names])
    sheet.columns[score_name] = [round(score, 4) for _, score in guesses]
    for name in sheet.label_names:
        sheet.put(name, [None] * len(rows))
    return sheet


def guess_cell(answer: Answer, scheme: LabelScheme, has_separator: bool) -> str:
    """The prediction as a training file of this recipe writes it, so that it can be copied."""
    predicted = answer["prediction"]
    names = predicted if isinstance(predicted, list) else [predicted]
    listed = [scheme.rename(name) for name in scheme.positions or scheme.names]
    if scheme.notation == "vector":
        return json.dumps([int(name in names) for name in listed])
    if scheme.notation == "position":
        names = [listed.index(name) if name in listed else name for name in names]
    if scheme.kind == "multi" and not has_separator:
        return json.dumps(names, ensure_ascii=False)
    return scheme.separator.join(map(str, names))


def fits_recipe(sheet: Sheet, training: TrainingFile, output: Path) -> bool:
    """Whether the recipe reads this output once it is listed among the corpus's training files."""
    extension = output.suffix[1:].lower()
    fitting = {"format": extension} | _ALWAYS_FITTING | _FITTING_OPTIONS.get(extension, {})
    options = {k: v for k, v in training.options.items() if k not in _HARMLESS_OPTIONS}
    is_readable = all(fitting.get(key) == value for key, value in options.items())
    return is_readable and training.takes_tables and sheet.has_recipe_columns


def _as_setting(column: Column) -> Any:
    return column.model_dump() if isinstance(column, Template) else column
