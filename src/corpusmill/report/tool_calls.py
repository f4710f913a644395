"""What the data report says about tools and calls."""

from collections.abc import Iterator
from typing import Any

from corpusmill.data.roles import place
from corpusmill.report.content import Cell, Section, Table, counted, shortened
from corpusmill.report.stats import DataStats

_MAX_WARNINGS = 10
_COUNTS = {
    "rows_with_tools": "Rows with tools",
    "rows_with_calls": "Rows with calls",
    "calls": "Calls",
    "bad_calls": "Bad calls",
}


def warnings(stats: DataStats, corpus: str) -> Iterator[str]:
    shown = list(_bad_calls(stats, corpus))[:_MAX_WARNINGS]
    for file, where, tool, problem in shown:
        yield (
            f"{file}, {where}: the call of '{tool}' is kept, but {problem}. Correct the call or "
            "the schema, or give the turn `weight: 0`."
        )
    if more := sum(use["bad_calls"] for _, use in _by_file(stats, corpus)) - len(shown):
        yield f"'{corpus}' has {counted(more, 'more bad call')}. See the data report."


def counts_table(stats: DataStats, title: str) -> Table:
    """By the split that the recipe lists a file under, before any row is held out or dropped."""
    rows: list[list[Cell]] = []
    for corpus in stats.corpora:
        files = list(_by_file(stats, corpus))
        for split in dict.fromkeys(split for split, _ in files):
            uses = [use for own, use in files if own == split]
            rows.append([corpus, split, *(sum(use[name] for use in uses) for name in _COUNTS)])
    return Table(title, ["Corpus", "Files of", *_COUNTS.values()], rows, range(2, 6))


def section(stats: DataStats) -> Section:
    bad: list[list[Cell]] = [
        [[file, where], tool, problem]
        for corpus in stats.corpora
        for file, where, tool, problem in _bad_calls(stats, corpus)
    ]
    note = "As read from the files. A bad call does not fit its tool's schema, and is kept."
    tables = [counts_table(stats, ""), Table("Bad calls", ["Where", "Tool", "Problem"], bad)]
    return Section("Tool calls", note, tables)


def _by_file(stats: DataStats, corpus: str) -> Iterator[tuple[str, dict[str, Any]]]:
    files = stats.files(corpus)
    return ((split, counts["tool_use"]) for split, _, counts in files if "tool_use" in counts)


def _bad_calls(stats: DataStats, corpus: str) -> Iterator[tuple[str, str, str, str]]:
    """The file, the place in it, the tool and the problem."""
    for _, source, counts in stats.files(corpus):
        for call in counts.get("tool_use", {}).get("listed", ()):
            where = place(source.unit, call["line"])
            yield source.name, where, shortened(call["tool"], 80), call["problem"]
