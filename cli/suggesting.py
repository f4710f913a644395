"""The `suggest` command."""

from pathlib import Path
from typing import Annotated

import typer

from corpusmill.cli import file_options
from corpusmill.cli.options import AsJson, ModelName
from corpusmill.cli.usage import Command

app = typer.Typer()


@app.command(cls=Command)
def suggest(
    model: ModelName,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Unlabelled rows: a table, or one text a line.")
    ],
    rows: Annotated[int, typer.Option(metavar="N", min=1, help="How many rows to choose.")],
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A new .csv, .tsv, .jsonl, .parquet or .xlsx file."),
    ] = None,
    columns: file_options.Columns = None,
    corpus: file_options.CorpusName = None,
    encoding: file_options.Encoding = None,
    settings: file_options.ReadSettings = None,
    as_json: AsJson = False,
) -> None:
    """Choose the unlabelled rows that are most worth labelling."""
    from corpusmill.cli.suggestions import write_suggestions

    given = file_options.user_file("" if file == "-" else file, columns, corpus, encoding, settings)
    write_suggestions(model, given, rows, output, as_json)
