"""How a layout is described, and how it is matched against a file's columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import islice
from typing import Any, Literal

from corpusmill.corpora.columns import plain_name
from corpusmill.data.roles import ALL_ROLES, ANSWER_ROLES, SEARCH_ROLES
from corpusmill.objectives import OBJECTIVES
from corpusmill.starter.column import Column
from corpusmill.utils.errors import InputError

_MAX_MATCHES = 50


class Evidence(IntEnum):
    """Why a layout fits. The lowest value that any reading has decides."""

    STATED = 0
    """The columns' names or structure say what they are."""
    IMPLIED = 1
    """Their values allow this reading, and it explains the file."""
    POSSIBLE = 2
    """Taken only if the user picks it, or if there is no other."""


@dataclass(frozen=True)
class Want:
    """The column that a layout needs for one role."""

    names: str = "(?s).*"
    holds: Callable[[Column], bool] = lambda column: True
    take: Literal["best", "each", "all"] = "best"
    """`each` gives a reading for every column that fits; `all` gives the role two or more."""
    prefer: str = ""
    """Names that make a column the best. Without such a name, the longest text is."""
    most: int | None = None
    """If more columns than this fit, none is taken."""

    def choices(self, role: str, columns: Sequence[Column]) -> list[list[Column]]:
        fitting = [c for c in columns if c.is_named(self.names) and self.holds(c)]
        if self.most and len(fitting) > self.most:
            return []
        if self.take == "all":
            return [fitting] if len(fitting) > 1 else []
        if self.take == "each":
            return [[column] for column in fitting]
        fitting.sort(
            key=lambda c: (
                not c.is_named(role),
                not c.is_named(self.prefer),
                len(c.distinct) == 1,
                -c.mean_words,
            )
        )
        return [fitting[:1]] if fitting else []


Found = Mapping[str, Column]


@dataclass(frozen=True)
class Layout:
    name: str
    task: str
    evidence: Evidence
    wants: dict[str, Want]
    when: Callable[[Found, Sequence[Column]], bool] = lambda found, columns: True
    """A condition on the columns that were found, beside all of the file's columns."""
    extras: dict[str, Want] = field(default_factory=dict)
    """Roles that are filled if the file has them. `input` is appended to the first of `wants`."""


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to learn from a file."""

    layout: str
    task: str
    evidence: Evidence
    roles: dict[str, list[Column]]

    @property
    def used(self) -> set[Column]:
        return {column for columns in self.roles.values() for column in columns}

    @property
    def names(self) -> dict[str, list[str]]:
        return {role: [column.name for column in found] for role, found in self.roles.items()}

    def setting(self, columns: Sequence[Column], by_position: bool) -> dict[str, Any]:
        """The recipe's `columns`. Several columns for one text are joined."""
        # Unless the recipe says otherwise, a reader takes any column that is named like a role.
        unused = {plain_name(c.name.partition(".")[0]) for c in set(columns) - self.used}
        roles = OBJECTIVES.find(self.task).roles
        spare_roles, optional = unused & set(ALL_ROLES), roles.optional
        spare_roles.discard("tools")  # A reader tells definitions of tools from other data.
        if not roles.are_for_search:
            spare_roles -= set(SEARCH_ROLES.allowed)
        if not roles.are_for_preference:
            spare_roles -= {"prompt", *ANSWER_ROLES}
        setting: dict[str, Any] = {}
        for role, names in self.names.items():
            written = [int(name) if by_position and name.isdecimal() else name for name in names]
            if len(names) == 1:
                if names != [role] or spare_roles or role in optional:
                    setting[role] = written[0]
            elif role in ("label", "negative"):
                setting[role] = written
            else:
                setting[role] = {"template": _template(names)}
        for role in optional:
            if role in spare_roles and role not in self.roles:
                setting[role] = []
        return setting


def _template(names: Sequence[str]) -> str:
    for name in names:
        if "{" in name or "}" in name:
            raise InputError(f"A column with braces in its name cannot be joined. Rename '{name}'.")
    return "\n\n".join(f"{{{name}}}" for name in names)


def readings(layout: Layout, columns: Sequence[Column]) -> list[Reading]:
    return list(islice(_matches(layout, columns), _MAX_MATCHES))


def _matches(layout: Layout, columns: Sequence[Column]) -> Iterator[Reading]:
    for roles in _assignments(list(layout.wants.items()), columns):
        if not layout.when({role: found[0] for role, found in roles.items()}, columns):
            continue
        free = [c for c in columns if not any(c in found for found in roles.values())]
        for role, want in layout.extras.items():
            for found in want.choices(role, free):
                target = next(iter(layout.wants)) if role == "input" else role
                roles[target] = [*roles.get(target, []), *found]
        yield Reading(layout.name, layout.task, layout.evidence, roles)


def _assignments(
    wants: list[tuple[str, Want]], columns: Sequence[Column]
) -> Iterator[dict[str, list[Column]]]:
    """The last role picks first, because it is the answer and the others take what is left."""
    if not wants:
        yield {}
        return
    *others, (role, want) = wants
    for found in want.choices(role, columns):
        for roles in _assignments(others, [column for column in columns if column not in found]):
            yield roles | {role: found}
