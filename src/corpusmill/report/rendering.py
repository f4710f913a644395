"""Renders a report's content as Markdown and as HTML."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

from corpusmill.report.content import (
    Cell,
    Section,
    Table,
    counted,
    figure,
    lines_of,
    percent,
    visible,
)

# Characters that can start markup, a link or an entity, such as the dot in "www." and "1. ".
_MARKDOWN_SIGNS = re.compile(r"[\\`*_{}\[\]<>#+\-=!|~&$:@)]|\.(?!\d|$)|(?<=[wW]{3})\.")


def as_markdown(name: str, warnings: Sequence[str], sections: Sequence[Section]) -> str:
    blocks = [f"# Data report: {escaped(name)}"]
    if warnings:
        blocks += ["## Warnings", "\n".join(f"- {escaped(warning)}" for warning in warnings)]
    for section in sections:
        blocks += [f"## {section.title}", escaped(section.note)]
        for table in section.tables:
            if table.rows:
                blocks += [table.title and f"### {table.title}", "\n".join(table_lines(table))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def table_lines(table: Table) -> Iterator[str]:
    rules = ["--:" if column in table.figures else ":--" for column in range(len(table.headers))]
    for cells in (table.headers, rules, *(map(escaped, row) for row in table.rows)):
        yield f"| {' | '.join(cells)} |"


def escaped(cell: Cell) -> str:
    return "<br>".join(_MARKDOWN_SIGNS.sub(r"\\\g<0>", line) for line in lines_of(cell))


def as_html(name: str, warnings: Sequence[str], sections: Sequence[Section]) -> str:
    return render("data.html", name=name, warnings=warnings, sections=sections)


def render(template: str, **values: object) -> str:
    """Fill one of this package's HTML templates. Every value is escaped."""
    import jinja2

    def read(name: str) -> str:
        return files("corpusmill.report").joinpath(name).read_text(encoding="utf-8")

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        lines=lines_of, visible=visible, percent=percent, counted=counted, figure=figure
    )
    return environment.get_template(template).render(values)
