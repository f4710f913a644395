"""An export's transforms as lines of plain Python. Users' text gets into them only by `repr`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from corpusmill.transforms.affixes import MARKER

Saved = Mapping[str, Any]
"""A transform's entry in the export's config."""

IN_PLAIN_PYTHON = ("lowercase", "prefix", "suffix")
_REDACT = (
    "# Missing: the transform 'redact'. Write [EMAIL], [PHONE], [CARD], [IBAN] and [IP] in place",
    "# of e-mail addresses, phone numbers, card numbers, IBANs and IP addresses.",
)
_LISTS = ("tokens", "messages")


def lines_for_input(
    transforms: Sequence[Saved], roles: Sequence[str], side: str = "src"
) -> list[str]:
    """Statements that transform the variables named after `roles`. Documents are on side "tgt"."""
    lines: list[str] = []
    markers: list[str] = []
    for transform in transforms:
        name = transform["name"]
        if name == "redact":
            lines[:0] = _REDACT  # It runs before all others.
        elif name not in IN_PLAIN_PYTHON:
            lines.append(f"# Missing: apply the transform {name!r} here.")
        elif name == "lowercase":
            lines += [line for role in roles for line in _lowercase(role, markers)]
        else:
            source, target = _words(transform, "src"), _words(transform, "tgt")
            markers += filter(MARKER.fullmatch, source + target)
            role, affix = roles[0], " ".join(_words(transform, side))
            if affix and role not in _LISTS:
                parts = (repr(f"{affix} "), role) if name == "prefix" else (role, repr(f" {affix}"))
                lines.append(f"{role} = {' + '.join(parts)}")
    return lines


def lines_for_output(transforms: Sequence[Saved]) -> list[str]:
    """Statements that undo the transforms on the variable `output`."""
    lines = []
    for transform in reversed(transforms):
        name = transform["name"]
        if name not in (*IN_PLAIN_PYTHON, "redact"):
            lines.append(f"# Missing: undo the transform {name!r} here, if it needs that.")
        elif name == "prefix":
            words = _words(transform, "tgt")
            lines += [f"output = output.removeprefix({word!r}).lstrip()" for word in words]
        elif name == "suffix":
            words = _words(transform, "tgt")[::-1]
            lines += [f"output = output.removesuffix({word!r}).rstrip()" for word in words]
    return lines


def _words(affix: Saved, side: str) -> list[str]:
    return str(affix["options"][f"{side}_{affix['name']}"]).split()


def _lowercase(role: str, markers: Sequence[str]) -> list[str]:
    if role == "tokens":
        return ["tokens = [word.lower() for word in tokens]"]
    if role == "messages":
        return ['messages = [turn | {"content": turn["content"].lower()} for turn in messages]']
    if not markers:
        return [f"{role} = {role}.lower()"]
    pattern = f"({'|'.join(map(re.escape, markers))})"
    return [
        f"parts = re.split({pattern!r}, {role})  # Special tokens keep their case.",
        f'{role} = "".join(part if n % 2 else part.lower() for n, part in enumerate(parts))',
    ]
