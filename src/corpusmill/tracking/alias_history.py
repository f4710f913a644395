"""The history of each alias, in the registered model's description below any text by a person."""

import re
from dataclasses import dataclass, field

from corpusmill.tracking import log_lines

_TITLE = "#### Alias history"
# Anybody can move an alias on MLflow's pages, so no line says where an alias is now.
_INTRODUCTION = (
    "Past moves, newest first. Only the aliases in the list of versions say what is live: a move "
    "made on these pages is added here by the next run. Moving an alias to an older version pins "
    "it."
)
_HEADING = "##### @"
_PIN = "**A rollback pinned it"


@dataclass
class _Section:
    pin: str = ""
    lines: list[str] = field(default_factory=list)


def unpin_command(name: str, alias: str) -> str:
    return f"corpusmill promote {name} --unpin{alias_option(alias)}"


def alias_option(alias: str) -> str:
    return "" if alias == "champion" else f" --alias {alias}"


def with_history(
    description: str, name: str, alias: str, *, line: str | None, pinned_at: int | None
) -> str:
    """Add the `line` of a move unless it is there, and show or remove the alias's pin."""
    own_text, sections = _parse(description)
    section = sections.setdefault(alias, _Section())
    if line and line not in section.lines:
        section.lines.insert(0, line)
    section.pin = ""
    if pinned_at:
        section.pin = (
            f"{_PIN} at version {pinned_at}.** The pin lasts until somebody gives the alias to a "
            f"newer version, or runs `{unpin_command(name, alias)}`."
        )
    while len(text := _render(own_text, sections)) > log_lines.MAX_DESCRIPTION_LENGTH:
        longest = max(sections.values(), key=lambda section: len(section.lines))
        if not longest.lines:
            return own_text
        longest.lines.pop()
    return text


def _parse(description: str) -> tuple[str, dict[str, _Section]]:
    """A person's text, wherever it stands, and the sections by alias."""
    above, _, below = description.partition(_TITLE)
    sections: dict[str, _Section] = {}
    section, other_lines = None, []
    for line in below.splitlines():
        if found := re.fullmatch(rf"{_HEADING} ?([\w-]+)", line):
            section = sections.setdefault(found[1], _Section())
        elif section and re.fullmatch(log_lines.LINE, line):
            section.lines.append(line)
        elif section and line.startswith(_PIN):
            section.pin = line
        elif line != _INTRODUCTION:
            other_lines.append(line)
    parts = (above.rstrip(), "\n".join(other_lines).strip("\n"))
    return "\n\n".join(filter(None, parts)), sections


def _render(own_text: str, sections: dict[str, _Section]) -> str:
    parts = []
    for alias, section in sorted(sections.items()):
        if section.pin or section.lines:
            parts += [f"{_HEADING} {alias}", section.pin, "\n".join(section.lines)]
    opening = [own_text, _TITLE, _INTRODUCTION] if parts else [own_text]
    return "\n\n".join(filter(None, opening + parts))
