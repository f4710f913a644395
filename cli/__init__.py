"""The `corpusmill` command."""

from corpusmill.cli.entry import main

__all__ = ["main"]
