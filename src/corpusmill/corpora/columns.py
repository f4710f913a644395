"""Finding the column for each role: by name, position, dotted path or template."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.corpora.converting.label_cells import flagged_classes
from corpusmill.corpora.converting.text_lists import joined, parsed_cells
from corpusmill.corpora.converting.values import RowError, is_blank, texts
from corpusmill.corpora.options import Column, Template
from corpusmill.corpora.reader import Batch, Request, Values
from corpusmill.corpora.search_columns import usual_columns
from corpusmill.data.roles import ID, TIME
from corpusmill.utils.errors import suggest

GROUP = "_group"
CARRIED = (GROUP, ID, TIME)
"""The columns that stay with a row although they fill no role."""
TASK, ANNOTATION = "_annotated_task", "_annotation"
"""The ids in an annotation tool's export that has a row for each annotation."""
SENTENCE, DOCUMENT, VERDICT = "_sentence", "_document", "_verdict"
"""For tagging: the ids in a table with one word a row, and whether Prodigy's user accepted."""

RATED_ANSWERS = (
    "`label` marks single answers as good or bad, as for KTO, for which there is no task."
)

_NUMBER = "_?(id|idx|index|no|nr|num|number|#)"
_NAMES = {
    SENTENCE: (f"(sentence|sent){_NUMBER}", "sentence|sent|sid"),
    DOCUMENT: (f"(document|doc){_NUMBER}",),
    VERDICT: ("answer",),
}


class ColumnError(Exception):
    """The file lacks a column that the recipe or the task asks for."""


def plain_name(name: str) -> str:
    """Normalize a column's name, so that case, padding and word separators do not matter."""
    return re.sub(r"[\s_-]+", "_", name.strip("\ufeff").strip().casefold())


def _positions(name: str, names: Sequence[str]) -> list[int]:
    exact = [position for position, other in enumerate(names) if other == name]
    wanted = plain_name(name)
    return exact or [
        position for position, other in enumerate(names) if plain_name(other) == wanted
    ]


def locate(column: str | int, names: Sequence[str]) -> tuple[int, list[str]] | None:
    """A column's position, and the path to follow inside its values."""
    if isinstance(column, int):
        return (column, []) if column < len(names) else None
    steps = re.sub(r"\[(-?\d+)\]", r".\1", column).split(".")
    # A name may hold dots itself, so the longest one wins.
    attempts = [(".".join(steps[:end]), steps[end:]) for end in range(len(steps), 0, -1)]
    for name, path in [(column, []), *attempts]:
        if found := _positions(name, names):
            if len(found) > 1:
                raise ColumnError(
                    f"{len(found)} columns are called '{name}'. Rename one, or choose by "
                    f"position in `columns`: {' or '.join(map(str, found))}."
                )
            return found[0], path
    return locate(int(column), names) if column.isdecimal() else None


def references(column: Column) -> Sequence[str | int]:
    if isinstance(column, list):
        return column
    return column.segments()[1] if isinstance(column, Template) else [column]


def named_columns(request: Request) -> list[str]:
    """The names and dotted paths that the recipe's `columns` refers to."""
    columns = (request.options.columns or {}).values()
    return [each for column in columns for each in references(column) if isinstance(each, str)]


@dataclass(frozen=True)
class Selection:
    """The column for each role that a file fills, and under `_...` names those that it needs."""

    columns: dict[str, Column]
    required: tuple[str, ...]


def select(names: Sequence[str], request: Request) -> Selection:
    # The id has no say in which columns the roles get.
    roles, given = request.roles, dict(request.options.columns or {})
    id_column = given.pop("id", [])
    for role, column in given.items():
        if role not in roles.in_files:
            raise ColumnError(f"this task has no role '{role}'. {suggest(role, roles.in_files)}")
        for reference in references(column):
            if locate(reference, names) is None:
                raise ColumnError(
                    f"there is no column {reference!r} for the role '{role}'. {_listing(names)} "
                    f"Correct `columns`{_header_hint(request)}."
                )
    # A column that the recipe gives to one role is not also matched to another by name.
    whole = [column for column in given.values() if not isinstance(column, Template)]
    taken = [locate(reference, names) for column in whole for reference in references(column)]

    free = [name for position, name in enumerate(names) if (position, []) not in taken]
    usual = usual_columns({name: plain_name(name) for name in free}) if roles.are_for_search else {}

    def found(role: str) -> bool:
        if role in given:
            return given[role] != []
        return role in usual or locate(role, names) not in (None, *taken)

    named = set(given) - set(roles.optional)
    if roles.are_for_preference:
        named = set(filter(found, named))
        if "label" in map(plain_name, names) and not found("chosen"):
            raise ColumnError(f"{RATED_ANSWERS} Pair them as `chosen` and `rejected`.")
    all_forms = (*roles.forms, *roles.converted)
    forms = [form for form in all_forms if named <= set(form)]
    if not forms:
        raise ColumnError(
            f"the roles in `columns` do not go together. This task takes "
            f"{' or '.join(' + '.join(form) for form in all_forms)}."
        )
    form = next((form for form in forms if all(map(found, form))), None)
    if form is None:
        nearest = max(
            reversed(forms), key=lambda form: (sum(map(found, form)), form in roles.forms)
        )
        missing = [role for role in nearest if not found(role)]
        example = ", ".join(f"{role}: NAME" for role in missing)
        raise ColumnError(
            f"there is no column for the role {' or '.join(map(repr, missing))}. {_listing(names)} "
            f"Set `columns: {{{example}}}`{_header_hint(request)}."
        )
    optional = [role for role in roles.optional if role != "tools" or role in given]
    filled = (*form, *filter(found, optional))
    chosen = {role: given.get(role, usual.get(role, role)) for role in filled}
    if "messages" in roles.allowed:
        chosen = _for_chat(chosen, given)
    if "tools" in roles.allowed and "text" not in chosen:
        chosen |= {f"_{plain_name(name)}": name for name in tools_columns(names, given)}
    if "spans" in roles.in_files:
        chosen |= {key: name for key in _NAMES if (name := _first_like(_NAMES[key], free))}
    if is_flat_export(names):
        chosen |= {TASK: "id", ANNOTATION: "annotation_id"}
    if (group := request.group_by) is not None and group not in chosen:
        if locate(group, names) is None:
            raise ColumnError(
                f"`holdout.group_by` names '{group}', which is neither a role nor a column here. "
                + _listing(names)
            )
        chosen[GROUP] = group
    for reference in references(id_column):
        if locate(reference, names) is None:
            raise ColumnError(
                f"there is no column {reference!r} for `columns.id`. {_listing(names)} Correct "
                "it, or give this split `columns: {id: []}` if it has no ids."
            )
        chosen[ID] = id_column
    if request.by_time is not None:
        if locate(request.by_time, names) is None:
            raise ColumnError(
                f"`holdout.by_time` names '{request.by_time}', which is not a column here. "
                + _listing(names)
            )
        chosen[TIME] = request.by_time
    return Selection(chosen, form)


def _header_hint(request: Request) -> str:
    if request.options.format == "sqlite":
        return ""
    return "; if the file has no header, give positions and set `header: false`"


def is_flat_export(names: Sequence[str]) -> bool:
    """Whether these are the columns of Label Studio's JSON-MIN, CSV or TSV."""
    return {"id", "annotation_id", "annotator", "lead_time"} <= set(names)


def sentence_column(names: Sequence[str]) -> str | None:
    """The column whose name says that it numbers the sentences."""
    return _first_like(_NAMES[SENTENCE], names)


def _first_like(patterns: Sequence[str], names: Sequence[str]) -> str | None:
    found = (name for each in patterns for name in names if re.fullmatch(each, plain_name(name)))
    return next(found, None)


def _for_chat(chosen: dict[str, Column], given: dict[str, Column]) -> dict[str, Column]:
    if "text" in chosen:
        if given.get("system") or given.get("history"):
            raise ColumnError("`system` and `history` need `messages`, or `source` and `target`.")
        if given.get("tools"):
            raise ColumnError("`tools` needs `messages`, or `source` and `target`.")
        return {"text": chosen["text"]}
    # A template that has `{system}` already puts it into the prompt.
    in_templates = ({"system", "history"} & _referenced(given)) - set(given)
    return {role: column for role, column in chosen.items() if role not in in_templates}


def tools_columns(names: Sequence[str], given: dict[str, Column]) -> list[str]:
    """The columns that may define tools, unless the recipe names one or makes text of them."""
    unused = set() if "tools" in given else {"tools", "functions"} - _referenced(given)
    return [name for name in names if plain_name(name) in unused]


def _referenced(given: dict[str, Column]) -> set[str]:
    return {plain_name(str(name)) for column in given.values() for name in references(column)}


def _listing(names: Sequence[str]) -> str:
    shown = [repr(name if len(name) <= 40 else name[:37] + "...") for name in names[:40]]
    return f"The columns are: {', '.join(shown)}{', ...' if names[40:] else ''}."


def values_of(column: Column, batch: Batch, first: Batch) -> Values:
    """`first` is the file's first batch: records may leave out keys, or order them otherwise."""
    if isinstance(column, Template):
        return _render(column, batch, first)
    if isinstance(column, list):
        names = [_name_of(each, first) for each in column]
        if len(set(names)) < len(names):  # As for `rude.value` and `spam.value`.
            names = list(map(str, column))
        flags = (values_of(each, batch, first) for each in column)
        return flagged_classes(dict(zip(names, flags, strict=True)))
    located = locate(column, first.names)
    assert located is not None
    position, path = located
    if batch.names != first.names:
        if first.names[position] not in batch.names:
            return [None] * len(batch.lines)
        position = batch.names.index(first.names[position])
    values = batch.column(position)
    if not path:
        return values
    roots = parsed_cells(values, str(column))
    found = [_follow(root, path) for root in roots]
    # A key that the first records leave out says nothing about the path.
    is_filled = any(root is not None for root in roots)
    if batch is first and is_filled and all(value is None for value in found):
        raise RowError(
            0,
            f"the path '{column}' matches nothing: '{batch.names[position]}' holds "
            f"{roots[0]!r:.200}. Correct `columns`.",
        )
    return found


def _name_of(column: str | int, first: Batch) -> str:
    """A column's name as the file has it, or the last key of a path."""
    located = locate(column, first.names)
    assert located is not None
    position, path = located
    return path[-1] if path else first.names[position].strip()


def _follow(value: Any, path: Sequence[str]) -> Any:
    for depth, step in enumerate(path):
        if isinstance(value, dict):
            similar = (key for key in value if plain_name(str(key)) == plain_name(step))
            value = value.get(step if step in value else next(similar, None))
        elif not isinstance(value, list):
            return None
        elif step.removeprefix("-").isdecimal():
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            return [_follow(v, path[depth:]) if isinstance(v, dict) else None for v in value]
    return value


def _render(template: Template, batch: Batch, first: Batch) -> pa.Array:
    literals, columns = template.segments()
    segments, blank = [literals[0]], pa.scalar(True)
    for column, literal in zip(columns, literals[1:], strict=True):
        cells = values_of(column, batch, first)
        try:
            values = texts(cells, column)
        except RowError:
            values = texts(joined(cells) or cells, column)
        segments += [values, literal]
        blank = pc.and_(blank, is_blank(values))
    # The template's own words must not make an empty row look like data.
    return pc.if_else(blank, "", pc.binary_join_element_wise(*segments, ""))
