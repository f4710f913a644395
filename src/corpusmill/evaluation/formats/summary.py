"""What the terminal, Prefect and the evaluation page say about a run's formats."""

from collections.abc import Mapping
from typing import Any

from rich.filesize import decimal

from corpusmill.report.content import Cell, Table

Record = Mapping[str, Any]
"""An entry of `exports` in `run --json`."""


def format_label(record: Record) -> str:
    return f"{record['format']} int8" if record["int8"] else str(record["format"])


def not_shipped_warning(record: Record) -> str:
    return f"The {format_label(record)} export does not ship. {record['reason']}"


def format_table(outcome: Mapping[str, Any]) -> Table:
    """A row for each format, with its score in the metric that decides, beside torch's."""
    metric = outcome["exports"][0]["metric"]

    def score(metrics: Mapping[str, float]) -> str:
        # With three digits, a loss near the default `max_loss` would often not show.
        return f"{metrics[metric]:#.4g}" if metric in metrics else ""

    rows: list[list[Cell]] = [
        [
            format_label(record),
            "yes" if record["shipped"] else "no",
            score(record["metrics"]),
            score(outcome["metrics"]),
            "" if record["agreement"] is None else f"{record['agreement']:.1%}",
            decimal(record["bytes"]),
        ]
        for record in outcome["exports"]
    ]
    headers = ["Format", "Ships", metric, "In torch", "Same answers", "Size"]
    return Table("", headers, rows, figures=range(2, len(headers)))
