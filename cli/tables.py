"""The tables of `plan`, `preview` and `sweep`, and the look that all tables share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from corpusmill.cli.terminal import printable, results, say
from corpusmill.evaluation.score_table import score_cell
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
    # Tools are long, and often the same in every row.
    rows = [
        {**row, "tools": "as above"} if row.get("tools", 0) == before.get("tools") else row
        for before, row in zip([{}, *rows], rows, strict=False)
    ]
    results.print(table(roles, ([as_text(row.get(role, "")) for role in roles] for row in rows)))


def show_tokens(rows: Sequence[dict[str, Any]], split: str) -> None:
    if not rows:
        show_rows(rows, split)
        return
    # Brackets as well as colour, which a file or a pipe would lose.
    say("The model learns the tokens between ⟦ and ⟧.")
    for number, row in enumerate(rows, start=1):
        name = f"Row {number}" + (f" (id {row['id']})" if "id" in row else "")
        if not row["sequences"]:
            results.print(f"\n{printable(name)}: It is too long, or has no turn to learn.")
        for sequence in row["sequences"]:
            title = ", ".join(filter(None, [name, sequence["title"]]))
            counts = f"{len(sequence['learnt']):,} tokens, {sum(sequence['learnt']):,} learnt"
            results.print(Text(printable(f"\n{title}: {counts}"), "bold"))
            results.print(Text.assemble(*map(_marked, sequence["parts"])), soft_wrap=True)


def _marked(part: Mapping[str, Any]) -> Text:
    text = printable(part["text"])
    return Text(f"⟦{text}⟧", "green") if part["learnt"] else Text(text)


def show_sweep(outcome: Mapping[str, Any]) -> None:
    def cells(variant: Mapping[str, Any]) -> list[str | Text]:
        values = list(variant["values"].values())
        if variant["error"]:
            return ["", *values, Text("failed", "red"), "", ""]
        trained = next(step for step in variant["steps"] if step["step"] == "finetune")
        spread = " to ".join(map(score_cell, variant["interval"] or ()))
        scores = [score_cell(variant["score"]), spread]
        return [str(variant["rank"]), *values, state_cell(trained["state"]), *scores]

    variants = outcome["variants"]
    headers = ["Rank", *variants[0]["values"], "Training", outcome["metric"], "95% interval"]
    results.print(table(headers, map(cells, variants), numbers_from=len(headers) - 2), "")
    results.print(
        f"Ranked on {outcome['inputs']:,} validation inputs. Nothing was registered.\n"
        "This scores the winner on the test rows and takes it to the gate:\n\n"
        f"  {printable(outcome['command'])}",
        soft_wrap=True,
    )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
