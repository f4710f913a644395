"""Formats a recipe as YAML with a comment above each section."""

import io
import os
import re
import textwrap
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

_WIDTH = 98


@dataclass(frozen=True)
class Starter:
    """A first recipe, and what `init` says about it."""

    text: str
    """The recipe as commented YAML."""
    task: str = ""
    layout: str = ""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """The file's columns for each role."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The first training rows, as the model gets them."""
    left_out: list[str] = field(default_factory=list)
    """The columns of text that have no role."""
    notes: list[str] = field(default_factory=list)


def comment(*paragraphs: str) -> str:
    # Column and key names are quoted here, and a line break in one must not end the comment.
    printable = ("".join(c if c.isprintable() else " " for c in text) for text in paragraphs)
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = []
    for text in printable:
        wrapper.subsequent_indent = "  " if text.startswith("- ") else ""
        lines += wrapper.wrap(text)
    return "".join(f"# {line}\n" for line in lines)


def section(content: dict[str, Any], *paragraphs: str) -> str:
    yaml = YAML()
    yaml.width = 10_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.ignore_aliases = lambda _: True
    text = io.StringIO()
    yaml.dump(content, text)
    return comment(*paragraphs) + text.getvalue()


def document(sections: Iterable[str]) -> str:
    return "\n".join(filter(None, sections))


def name_from(text: str) -> str:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^a-z0-9]+", "-", plain.casefold()).strip("-")[:60] or "my-model"


def path_from(folder: Path, file: Path) -> str:
    """Relative where the file is near the recipe, so that the two can move together."""
    file = file.parent.resolve() / file.name
    relative = Path(os.path.relpath(file, folder.resolve()))
    return str(file if relative.parts.count("..") > 2 or str(relative)[0] == "~" else relative)
