"""The data report, as far as a terminal has room for it."""

from rich.console import Group, RenderableType
from rich.text import Text

from corpusmill.cli.tables import table
from corpusmill.report import DataReport
from corpusmill.report.content import lines_of

_MOST_ROWS = 20


def report_view(report: DataReport) -> RenderableType:
    parts: list[RenderableType] = []
    for content in report.overview():
        rows = (["\n".join(lines_of(cell)) for cell in row] for row in content.rows[:_MOST_ROWS])
        shown = table(content.headers, rows)
        for position, column in enumerate(shown.columns):
            if position in content.figures:
                column.justify, column.no_wrap = "right", True
        if parts:
            parts.append(Text())
        if content.title:
            parts.append(Text(content.title))
        parts.append(shown)
        if hidden := len(content.rows[_MOST_ROWS:]):
            parts.append(Text(f"The report in MLflow has {hidden:,} more.", "dim"))
    return Group(*parts)
