"""Reads the Markdown pages: their sections, fenced blocks and inline code."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
# The other two are for contributors, and may sketch internal code.
USER_PAGES = [page for page in PAGES if page.name not in ("CONTRIBUTING.md", "architecture.md")]

_FENCED = r"^ *```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```$"


class Block(NamedTuple):
    page: Path
    heading: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def prose(page):
    """The text without its fenced blocks."""
    return re.sub(_FENCED, "", page.read_text(encoding="utf-8"), flags=re.M)


def section(page, heading):
    """The prose from this heading to the next."""
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", prose(page), re.M | re.S)[1]


def inline_code(text):
    return re.findall(r"`([^`]+)`", " ".join(text.split()))


def blocks(*languages):
    """The blocks of the user pages in these languages, or all of them."""
    found = []
    for page in USER_PAGES:
        text, heading = page.read_text(encoding="utf-8"), ""
        for match in re.finditer(rf"^#+ (?P<heading>.*)|{_FENCED}", text, re.M):
            if match["heading"]:
                heading = match["heading"]
            elif not languages or match["language"] in languages:
                line = text.count("\n", 0, match.start()) + 1
                code = textwrap.dedent(match["code"])
                found.append(Block(page, heading, line, match["language"], code))
    return found
