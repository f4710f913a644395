"""Which columns of a table an embedding model or a reranker reads."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from corpusmill.corpora.choosing import reader_for
from corpusmill.corpora.columns import ColumnError, locate, references
from corpusmill.corpora.options import Column, Template
from corpusmill.corpora.reader import Request
from corpusmill.data.roles import Roles
from corpusmill.evaluation.user_file import ModelFileReader, UserFile
from corpusmill.inference.inputs import InputShape
from corpusmill.inference.search_inputs import (
    ROLE_BY_TYPE,
    SAY_WHICH,
    EmbeddingShape,
    InputTypeError,
)
from corpusmill.objectives.common.collection import DOCUMENT, QUERY
from corpusmill.utils.errors import InputError

_BEIR_FILE = re.compile(r"(?:^|[/\\])(corpus|queries)\.jsonl(\.\w+)?$")
TITLE_AND_TEXT = Template(template="{title} {text}")


class SearchColumns(NamedTuple):
    file: UserFile
    """With a column for each role that neither its own name nor the recipe would find."""
    roles: Roles


def type_by_name(file: UserFile) -> str | None:
    """BEIR's two files have the same columns, but their names say what they hold."""
    found = _BEIR_FILE.search(file.location)
    if not found or file.options.get("columns", {}).keys() - {"text"}:
        return None
    return "document" if found[1] == "corpus" else "query"


def search_columns(shape: InputShape, reader: ModelFileReader, file: UserFile) -> SearchColumns:
    given = dict(file.options.get("columns", {}))
    if "document" in given:
        given[DOCUMENT] = given.pop("document")
    names = _column_names(shape, reader, file)
    # A BEIR file is read as scoring reads it, whatever the recipe's other files call their columns.
    from_recipe = None if type_by_name(file) else reader
    found = {role: _own_column(role, names, from_recipe) for role in (QUERY, DOCUMENT)}
    roles: tuple[str, ...] = (QUERY, DOCUMENT)
    if isinstance(shape, EmbeddingShape):
        roles = (_role_to_embed(shape, given, found),)
    if "text" in given:
        given.setdefault(roles[-1], given.pop("text"))
    for role in roles:
        if role not in given and (column := _fallback(role, roles, names, found[role])):
            given[role] = column
    options = {**file.options, "columns": given}
    return SearchColumns(replace(file, options=options), Roles((roles,)))


def describe_column(role: str, columns: Mapping[str, Column]) -> str:
    names = " and ".join(map(repr, references(columns.get(role, role))))
    return f"{names} as {'queries' if role == QUERY else 'documents'}"


def _column_names(shape: InputShape, reader: ModelFileReader, file: UserFile) -> Sequence[str]:
    """There are none if the file cannot be read, which reading its rows then explains."""
    options = {key: value for key, value in file.options.items() if key != "columns"}
    given = [each for each in file.options.get("columns", {}).values() if isinstance(each, str)]
    # A reader looks for the header in the first row that has one of these.
    roles = Roles(tuple((name,) for name in (*given, *reader.named_columns(), *shape.keys)))
    with suppress(InputError, ColumnError):
        source = reader.sources(file, options)[0]
        request = Request(source.options, roles, Counter(), None, every_column=True, verbatim=True)
        for batch in reader_for(source, request).batches():
            return batch.names
    return []


def _has(column: str, names: Sequence[str]) -> bool:
    try:
        return locate(column, names) is not None
    except ColumnError:  # Several columns have the name.
        return True


def _own_column(role: str, names: Sequence[str], reader: ModelFileReader | None) -> str | None:
    """The column that the recipe gives the role, or that is named after it."""
    in_recipe = reader.named_columns(role) if reader else []
    candidates = [*in_recipe, role, *(["document"] if role == DOCUMENT else [])]
    return next((column for column in candidates if _has(column, names)), None)


def _role_to_embed(
    shape: EmbeddingShape, given: Mapping[str, Any], found: Mapping[str, str | None]
) -> str:
    if shape.input_type:
        role = ROLE_BY_TYPE[shape.input_type]
        if given.keys() & found.keys() and role not in given:
            raise InputTypeError(
                f"--input-type is {shape.input_type}, but --column names none. Keep one of the two."
            )
        return role
    named = [role for role in found if role in given]
    if not named and "text" not in given:
        # A column called `text` may hold either, whatever it held in the recipe's files.
        named = [role for role, column in found.items() if column not in (None, "text")]
    if len(named) > 1:
        raise InputTypeError(
            f"The table has both queries and documents, so say which to embed: {SAY_WHICH}"
        )
    if not named:
        shape.check_type_is_known()
    return named[0] if named else DOCUMENT


def _fallback(
    role: str, roles: Sequence[str], names: Sequence[str], own: str | None
) -> Column | None:
    """The column for a role, or None where the reader finds it, or says that it is missing."""
    if own:
        return own if own == "document" else None
    # A reranker's `text` is the document.
    if role != roles[-1] or not _has("text", names):
        return None
    return TITLE_AND_TEXT if role == DOCUMENT and _has("title", names) else "text"
