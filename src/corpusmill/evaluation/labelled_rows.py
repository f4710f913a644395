"""Rows with answers, in the form of a run's test rows, and where each of them comes from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from corpusmill.corpora.converting.values import STRINGS
from corpusmill.corpora.sources import DataSource
from corpusmill.data.chat_rows import in_one_form
from corpusmill.data.hashing import table_hashes
from corpusmill.data.roles import ID
from corpusmill.evaluation.locations import Location, Locations
from corpusmill.evaluation.searching import NO_COLLECTIONS, Collections
from corpusmill.evaluation.user_file import ModelFileReader, Rows, UserFile, label_scheme
from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives.common.label_values import split_label
from corpusmill.objectives.common.labels import LabelScheme, SeenLabel
from corpusmill.preprocessing.relabelling import count_labels, relabel, replacements_for
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import without_secrets

_DROPPED = "dropped by labels.map, or without a label"


class LabelledRows(NamedTuple):
    tables: dict[str, pa.Table]
    """By corpus. Each has a column for each role, and `_input`."""
    locations: Locations
    skipped: dict[str, int]
    """How many other rows there were, by the reason for leaving them out."""
    collections: Collections = NO_COLLECTIONS
    beir_sources: Sequence[DataSource] = ()
    """The BEIR folders that the rows are from, which have more documents than the rows."""


def read_labelled(
    file: UserFile, config: ExportConfig, recipe: Mapping[str, Any], corpus: str
) -> LabelledRows:
    """Read a user's file for a model, and apply the model's `labels.map`."""
    objective, scheme = config.objective(), label_scheme(config)
    skipped: Counter[str] = Counter()
    tables, locations, beir = [], [], {}
    for rows in ModelFileReader(config, recipe, corpus).tables(file, skipped):
        table = _relabelled(rows, scheme) if scheme else rows.table
        skipped[_DROPPED] += len(rows.table) - len(table)
        if rows.source.is_beir:
            beir[rows.source.name] = rows.source
        locations += _locations(rows.source, table)
        hashes = table_hashes(objective.input_key(table))
        table = table.drop_columns([name for name in ("_line", ID) if name in table.column_names])
        tables.append(table.append_column("_input", pa.array(hashes)))
    if not locations:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+skipped).items())
        problem = f"There are no rows to score{f' (left out: {reasons})' if reasons else ''}."
        raise InputError.at(without_secrets(file.location), None, problem)
    by_corpus = {corpus: _joined(tables, scheme, file)}
    return LabelledRows(by_corpus, {corpus: locations}, +skipped, beir_sources=[*beir.values()])


def _locations(source: DataSource, table: pa.Table) -> list[Location]:
    name, unit = source.name, source.unit
    ids = table[ID].to_pylist() if ID in table.column_names else [None] * len(table)
    places = zip(table["_line"].to_pylist(), ids, strict=True)
    return [Location(name, unit, line, row_id) for line, row_id in places]


def _relabelled(rows: Rows, scheme: LabelScheme) -> pa.Table:
    labels = count_labels(rows.table)
    table = relabel(rows.table, replacements_for(scheme, labels, labels))
    name, unit = rows.source.name, rows.source.unit
    seen = [
        SeenLabel(each.value, "test", name, each.line, unit, each.id)
        for each in count_labels(table)
    ]
    scheme.check(seen, closed=False)
    return table


def _joined(tables: list[pa.Table], scheme: LabelScheme | None, file: UserFile) -> pa.Table:
    if scheme and len({t["label"].type for t in tables if "label" in t.column_names}) > 1:
        tables = [_with_label_lists(table, scheme) for table in tables]
    try:
        return pa.concat_tables(in_one_form(tables))
    except pa.ArrowInvalid:
        problem = "These files give different roles. Score them one at a time."
        raise InputError.at(without_secrets(file.location), None, problem) from None


def _with_label_lists(table: pa.Table, scheme: LabelScheme) -> pa.Table:
    """Plain labels turn into lists from the first row that has a list."""
    labels = [split_label(v, scheme.kind, scheme.separator) for v in table["label"].to_pylist()]
    return table.set_column(table.column_names.index("label"), "label", pa.array(labels, STRINGS))
