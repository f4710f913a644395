"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from corpusmill.cli.options import AsJson, ModelName
from corpusmill.cli.terminal import print_json, printable, results
from corpusmill.cli.usage import Command

app = typer.Typer()


@app.command(cls=Command)
def export(
    model: ModelName,
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="New, empty, or from an earlier export.")
    ],
    as_json: AsJson = False,
) -> None:
    """Write a model to a folder, with its model card."""
    from corpusmill.cli.output import export_model

    written = export_model(model, folder)
    if as_json:
        print_json(written)
        return
    what = model
    if written["version"]:
        what = f"version {written['version']} of {model.rpartition('@')[0]}"
    formats = "".join(f", and its {name} format to {folder / name}" for name in written["formats"])
    line = f"Wrote {what} to {folder}{formats}. Its model card is {folder / written['card']}."
    results.print(Text(printable(line)), soft_wrap=True)
