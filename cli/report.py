"""The overview of the data report, shortened for a terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from corpusmill.cli.tables import table
from corpusmill.report import DataReport
from corpusmill.report.content import lines_of

_MAX_ROWS = 20


def report_view(report: DataReport) -> RenderableType:
    blocks: list[RenderableType] = []
    for content in report.overview():
        rows = (["\n".join(lines_of(cell)) for cell in row] for row in content.rows[:_MAX_ROWS])
        shown = table(content.headers, rows)
        for position, column in enumerate(shown.columns):
            if position in content.figures:
                column.justify, column.no_wrap = "right", True
        if blocks:
            blocks.append(Text())
        if content.title:
            blocks.append(Text(content.title))
        blocks.append(shown)
        if hidden := len(content.rows[_MAX_ROWS:]):
            blocks.append(Text(f"The report in MLflow has {hidden:,} more.", "dim"))
    return Group(*blocks)
