"""The dated lines in the description of a version or a registered model, which is Markdown."""

import re
from datetime import UTC, datetime

MAX_DESCRIPTION_LENGTH = 5000
"""The size of the column in MLflow's database."""
LINE = r"- \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC: .*"

# What MLflow's pages would turn into formatting, a link or an emoji.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.I)
_MAX_TEXT_LENGTH = 2000


def timestamp(moment: datetime | None = None) -> str:
    return f"{moment or datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


def line(at: str, opening: str, text: str) -> str:
    """A list item. `opening` is Markdown; `text` may come from a user, and is shown as it is."""
    escaped = _MARKUP.sub(lambda found: f"&#{ord(found[0])};", one_line(text))
    if len(escaped) > _MAX_TEXT_LENGTH:
        escaped = re.sub(r"&#?\d*$", "", escaped[:_MAX_TEXT_LENGTH]) + "…"
    return f"- {at}: {opening} {escaped}".rstrip()


def without_time(log_line: str) -> str:
    return log_line.partition(": ")[2]


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
