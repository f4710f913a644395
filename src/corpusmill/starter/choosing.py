"""Choosing one reading of a file: by the evidence, by the user's flags, or by asking."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from corpusmill.corpora.columns import plain_name, sentence_column
from corpusmill.data.roles import ALL_ROLES
from corpusmill.objectives import OBJECTIVES
from corpusmill.starter.column import Column
from corpusmill.starter.layouts import LAYOUTS, PREFER, SEARCH_LAYOUTS, is_likely_label
from corpusmill.starter.matching import Evidence, Reading, readings
from corpusmill.utils.errors import InputError, suggest

_MAX_CHOICES = 12

Ask = Callable[[str, Sequence[str]], int]
"""Shows a question with its choices, and returns the position of the one that was picked."""


@dataclass(frozen=True)
class Wishes:
    """What the user has settled."""

    task: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    encoding: str | None = None
    settings: Sequence[str] = ()
    """Each is `KEY=VALUE`, for a read option or a dotted key of the recipe."""
    ask: Ask | None = None


def choose(columns: Sequence[Column], wishes: Wishes, file: object) -> Reading:
    candidates = _candidates(columns, wishes, file)
    best = _best(candidates)
    if "label" not in wishes.columns:
        best = _distinct([*best, *_with_rival_labels(best[0], columns)])
    if len(best) == 1 and _is_certain(best[0], candidates, columns, wishes):
        return best[0]
    choices = best if len(best) > 1 else list(dict.fromkeys([*best, *candidates]))
    choices = choices[:_MAX_CHOICES]
    question = "the columns leave open what the model should learn."
    return choices[pick(question, list(map(as_flags, choices)), wishes, file)]


def pick(question: str, flags: Sequence[str], wishes: Wishes, file: object) -> int:
    """The position of the flags that the user picks. If nobody can be asked, `init` stops."""
    if wishes.ask:
        return wishes.ask(f"{file}: {question}", flags)
    listed = "".join(f"\n  {line}" for line in flags)
    raise InputError.at(file, None, f"{question} Add one of these lines to the command:{listed}")


def other_tasks(chosen: Reading, columns: Sequence[Column]) -> list[Reading]:
    """Readings that are stated as clearly as `chosen`, and that learn other columns."""
    return [
        reading
        for reading in _all_readings(columns)
        if reading.evidence == Evidence.STATED
        and reading.task != chosen.task
        and not reading.used <= chosen.used
    ]


def left_out(reading: Reading, columns: Sequence[Column]) -> list[str]:
    """The columns with text that the model does not get, under this name or another."""
    unused = [c for c in columns if all(c.values != used.values for used in reading.used)]
    if "spans" in reading.roles:
        unused = [column for column in unused if not column.has_verdicts]
    if any(c.mean_words < 1.5 and not c.has_lists for c in reading.roles.get("tags", ())):
        unused = [column for column in unused if not sentence_column([column.name])]
    return [column.name for column in unused if column.has_any_words]


def as_flags(reading: Reading) -> str:
    words = ["--task", reading.task]
    for role, columns in reading.roles.items():
        for column in columns:
            words += ["--column", f"{role}={column.typed_name}"]
    return shlex.join(words)


def _all_readings(columns: Sequence[Column]) -> list[Reading]:
    found: list[Reading] = []
    for layout in LAYOUTS:
        is_taken = any((r.task, r.evidence) == (layout.task, layout.evidence) for r in found)
        if layout.evidence == Evidence.POSSIBLE or not is_taken:
            found += readings(layout, columns)
    return _distinct(found)


def _search_readings(columns: Sequence[Column], task: str) -> list[Reading]:
    by_layout = (readings(layout, columns) for layout in SEARCH_LAYOUTS)
    return [replace(reading, task=task) for reading in next(filter(None, by_layout), [])]


def _distinct(found: Iterable[Reading]) -> list[Reading]:
    """Each reading once, those with the strongest evidence first."""
    distinct: dict[str, Reading] = {}
    for reading in sorted(found, key=lambda reading: reading.evidence):
        distinct.setdefault(as_flags(reading), reading)
    return list(distinct.values())


def _candidates(columns: Sequence[Column], wishes: Wishes, file: object) -> list[Reading]:
    for role in wishes.columns:
        if role not in ALL_ROLES:
            raise InputError(f"--column: there is no role '{role}'. {suggest(role, ALL_ROLES)}")
    given = {
        role: [_column_named(name, columns, file) for name in names]
        for role, names in wishes.columns.items()
    }
    found = _all_readings(columns)
    if task := wishes.task:
        roles = OBJECTIVES.find(task).roles
        forms = [set(form) for form in roles.forms]
        if any(set(form) <= set(given) for form in (*roles.forms, *roles.converted)):
            return [Reading("the columns that you named", task, Evidence.STATED, given)]
        if roles.are_for_search:
            found = _search_readings(columns, task)
        # Another task may take the same roles, as masked-lm takes causal-lm's `text`.
        alike = [replace(reading, task=task) for reading in found if set(reading.roles) in forms]
        found = _distinct([*(reading for reading in found if reading.task == task), *alike])
    if given:
        found = _distinct(filter(None, (_with_columns(r, given) for r in found)))
    if found:
        # Any other reading of such a file would leave out one answer, or learn the rejected one.
        return [reading for reading in found if reading.task == PREFER] or found
    names = f"{[column.name for column in columns]!r:.400}"
    problem = f"the columns {names} fit no layout{f' of {wishes.task}' if wishes.task else ''}."
    if not any(column.has_words for column in columns):
        problem = f"none of the columns {names} seems to hold text."
    cure = "Give `--task TASK`, and `--column ROLE=NAME` for each of its roles."
    if task:
        flags = " ".join(f"--column {role}=NAME" for role in roles.forms[0])
        cure = f"Name them with `{flags}`."
    raise InputError.at(file, None, f"{problem} {cure}")


def _column_named(name: str, columns: Sequence[Column], file: object) -> Column:
    for column in columns:
        if name in (column.name, column.typed_name):
            return column
    if len(alike := [c for c in columns if plain_name(c.name) == plain_name(name)]) == 1:
        return alike[0]
    if name.isdecimal() or "." in name:  # The reader resolves positions and deeper paths.
        return Column(name, len(columns), [])
    hint = suggest(name, [column.name for column in columns])
    raise InputError.at(file, None, f"there is no column '{name}'. {hint}")


def _with_columns(reading: Reading, given: dict[str, list[Column]]) -> Reading | None:
    roles = OBJECTIVES.find(reading.task).roles
    fuller = (role for form in roles.converted if set(reading.roles) <= set(form) for role in form)
    allowed = {*reading.roles, *roles.optional, *fuller}
    changed = replace(reading, roles=reading.roles | given)
    used_once = len(changed.used) == sum(map(len, changed.roles.values()))
    return changed if set(given) <= allowed and used_once else None


def _best(candidates: Sequence[Reading]) -> list[Reading]:
    best: list[Reading] = []
    for reading in candidates:
        is_explained = any(reading.used <= earlier.used for earlier in best)
        if reading.evidence == candidates[0].evidence and (
            reading.evidence == Evidence.POSSIBLE or not is_explained
        ):
            best.append(reading)
    # A column that is named like its role is no guess: a recipe would read it unasked.
    by_name = [reading for reading in best if _answer_is_named(reading)]
    return by_name if len(by_name) == 1 else best


def _with_rival_labels(reading: Reading, columns: Sequence[Column]) -> list[Reading]:
    """`category` is no more surely the label than `priority` beside it."""
    labels = reading.roles.get("label", [])
    if len(labels) != 1 or labels[0].is_named("(gold_)?labels?"):
        return []
    rivals = (c for c in columns if c not in reading.used and is_likely_label(c))
    return [replace(reading, roles=reading.roles | {"label": [rival]}) for rival in rivals]


def _answer_is_named(reading: Reading) -> bool:
    roles = set(reading.roles) & {"label", "tags", "answers", "target", "messages"}
    return any(reading.roles[role][0].own_name == role for role in roles)


def _is_certain(
    reading: Reading, candidates: Sequence[Reading], columns: Sequence[Column], wishes: Wishes
) -> bool:
    if wishes.task or wishes.columns:
        return True
    # Labels that stay unused are what the file is for, or mark answers as wrong.
    unused = {column.own_name for column in columns if column not in reading.used}
    if unused & {"label", "labels", "annotations"}:
        return False
    if wishes.ask and other_tasks(reading, columns):
        return False
    return reading.evidence != Evidence.POSSIBLE or len(candidates) == 1
