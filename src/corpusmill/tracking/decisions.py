"""The decisions about a version, which stand above the model card in its description.

The first line is the last verdict, because MLflow's list of versions shows 29 characters of it.
"""

import re
from collections.abc import Sequence

from corpusmill.tracking import log_lines

_HEADING = "Decisions, newest first:"
_BLOCK = re.compile(rf"^{_HEADING}\n\n((?:{log_lines.LINE}(?:\n|$))+)\n?", re.MULTILINE)
_MAX_LENGTH = 2400
"""The room that the decisions may take from the model card."""


def verdict(outcome: str, alias: str, detail: str = "") -> str:
    """Such as "Rejected: no clear gain". `detail` starts with its own colon or space."""
    return f"{outcome}{'' if alias == 'champion' else f' ({alias})'}{detail}"


def line(at: str, verdict: str, reason: str) -> str:
    return log_lines.line(at, f"**{verdict}.**", reason)


def lines_of(description: str) -> list[str]:
    found = _BLOCK.search(description)
    return found[1].splitlines() if found else []


def without_decisions(description: str) -> str:
    """The model card, and whatever a person has written."""
    found = _BLOCK.search(description)
    if not found:
        return description
    # The verdict above the heading repeats a decision. Any other paragraph there is a person's.
    above = description[: found.start()].split("\n\n")
    kept = [paragraph for paragraph in above if f"**{paragraph}.**" not in found[1]]
    return "\n\n".join(kept) + description[found.end() :]


def room_for_the_rest(verdict: str, lines: Sequence[str]) -> int:
    return log_lines.MAX_DESCRIPTION_LENGTH - min(len(_block(verdict, lines)), _MAX_LENGTH)


def with_decisions(rest: str, verdict: str, lines: Sequence[str]) -> str:
    """The description, with as many of the newest `lines` as fit."""
    for count in range(len(lines), 0, -1):
        description = _block(verdict, lines[:count]) + rest
        if len(description) <= log_lines.MAX_DESCRIPTION_LENGTH:
            return description
    return rest


def _block(verdict: str, lines: Sequence[str]) -> str:
    return "\n\n".join([verdict, _HEADING, "\n".join(lines), ""])
