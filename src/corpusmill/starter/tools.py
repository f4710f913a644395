"""Finding the tools of conversations: in a column, or in a file beside the data."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from corpusmill.corpora.converting.tool_definitions import defines_tools, read_tools_file
from corpusmill.starter.column import Column
from corpusmill.utils.errors import InputError

NAMES = ("tools", "functions")


def tool_columns(columns: Sequence[Column]) -> list[str]:
    """The names of those that a reader takes unasked."""
    named = (column for column in columns if column.name.strip().lower() in NAMES)
    return [column.name for column in named if any(map(defines_tools, column.filled[:200]))]


def tools_file_in(folder: Path) -> Path | None:
    for file in (folder / f"{name}.json" for name in NAMES):
        with suppress(InputError):
            if file.is_file() and read_tools_file(str(file)):
                return file
    return None
