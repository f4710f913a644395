"""The usage lines of `--help` and of errors."""

from typing import Any

from typer.core import TyperCommand


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer puts braces around a required argument, which reads like a template's field."""
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]
