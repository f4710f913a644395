"""`up` and `deploy`."""

import typer

app = typer.Typer()
