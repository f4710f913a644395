"""The tables of `plan` and `preview`, and the look that all tables share."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from corpusmill.cli.terminal import printable, results, say
from corpusmill.steps.plan import Planned

_STATE_STYLES = {"cached": "green", "compute": "yellow", "computed": "yellow", "waits": "dim"}


def table(
    headers: Sequence[str], rows: Iterable[Sequence[str | Text]], *, numbers_from: int | None = None
) -> Table:
    built = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, header in enumerate(headers):
        is_number = numbers_from is not None and position >= numbers_from
        built.add_column(Text(header), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        built.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return built


def state_cell(state: str) -> Text:
    return Text(state, _STATE_STYLES[state])


def show_plan(planned: Sequence[Planned]) -> None:
    rows = ((step.name, state_cell(step.state), step.reason) for step in planned)
    results.print(table(["Step", "State", "Why"], rows))


def show_rows(rows: Sequence[dict[str, Any]], split: str) -> None:
    if not rows:
        say(f"There are no rows to show in the {split} split.")
        return
    roles = list(dict.fromkeys(role for row in rows for role in row))
    results.print(table(roles, ([as_text(row.get(role, "")) for role in roles] for row in rows)))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
