"""`gc`."""

import typer

app = typer.Typer()
