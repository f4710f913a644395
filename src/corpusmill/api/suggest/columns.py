"""The columns under which a recipe finds a row's input and label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from corpusmill.corpora.columns import locate, references, values_of
from corpusmill.corpora.converting.label_cells import plain_flag
from corpusmill.corpora.converting.values import as_list
from corpusmill.corpora.options import Column, ReadOptions, Template
from corpusmill.corpora.reader import Batch
from corpusmill.objectives.common.label_values import NO_LABEL
from corpusmill.objectives.common.labels import LabelScheme


@dataclass(frozen=True)
class TrainingFile:
    """How a recipe reads the training files of one corpus."""

    columns: dict[str, Column]
    """By role. Positions are left out, since the output has other columns at them."""
    required: list[str]
    """The columns of the id and of the hold-out, which every training file must have."""
    options: dict[str, Any]
    """The read options that the recipe sets, other than `columns`."""
    takes_tables: bool = True
    """False if the rows come from a query, from line-aligned files or by column position."""

    @classmethod
    def of(cls, recipe: Mapping[str, Any], corpus: str) -> "TrainingFile":
        """`recipe` is `settings` of the model card."""
        settings = recipe.get("data", {}).get(corpus, {})
        split = settings.get("train") or {}
        merged = {key: value for key, value in (settings | split).items() if value is not None}
        columns = _training_columns(settings)
        named = {role: column for role, column in columns.items() if not _has_position(column)}
        holdout = recipe.get("holdout") or {}
        required = [*references(named.get("id", [])), *map(holdout.get, ("group_by", "by_time"))]
        return cls(
            named,
            [str(name) for name in required if name and name not in ("text", "text_pair", "label")],
            {k: merged[k] for k in ReadOptions.model_fields if k in merged and k != "columns"},
            takes_tables=named == columns and (not split or bool(split.get("path"))),
        )

    def column(self, role: str) -> Column:
        return self.columns.get(role, role)


def label_columns(recipe: Mapping[str, Any], corpus: str, text: Column) -> list[Column]:
    """Where a file may have labels, the likeliest first. `text` is the column of its texts."""
    corpora = recipe.get("data", {})
    in_order = sorted(corpora, key=lambda name: name != corpus)
    found = [_training_columns(corpora[name]).get("label", "label") for name in in_order]
    # Positions fit any table, so they count only in one that is read by position.
    return [*(each for each in found if _has_position(text) or not _has_position(each)), "label"]


def _training_columns(corpus: Mapping[str, Any]) -> dict[str, Column]:
    given = (corpus.get("columns") or {}) | ((corpus.get("train") or {}).get("columns") or {})
    return ReadOptions(columns=given).columns or {}


def _has_position(column: Column) -> bool:
    return any(str(each).isdecimal() for each in references(column))


def names_of(column: Column) -> list[str]:
    return list(dict.fromkeys(map(str, references(column))))


def is_among(column: Column, names: Sequence[str]) -> bool:
    return all(locate(each, names) for each in references(column))


def is_single(column: Column) -> bool:
    """Whether the role's value is that of one column, as it stands."""
    return not isinstance(column, Template | list)


def labelled(batch: Batch, column: Column, scheme: LabelScheme) -> list[bool]:
    """Whether each row has a label in any of these columns. The label need not be a class."""
    found = [False] * len(batch.lines)
    # doccano exports a text that nobody has labelled with an empty list.
    empty_list_is_label = scheme.kind == "multi" and "Comments" not in batch.names
    blanks = {"", "nan"} | (set() if empty_list_is_label else {"[]"})
    if NO_LABEL not in scheme.names and not scheme.map.get(NO_LABEL):
        blanks.add(NO_LABEL)
    # As the first batch itself, it would be refused if a dotted path matched none of its rows.
    first = Batch(batch.lines, batch.names, batch.column)
    for name in references(column):
        if locate(name, batch.names):
            for position, cell in enumerate(as_list(values_of(name, batch, first))):
                found[position] |= cell is not None and plain_flag(str(cell)) not in blanks
    return found
