"""What the data report says about the queries and documents of a search task."""

from collections.abc import Iterator

from corpusmill.report.content import Cell, Table, counted
from corpusmill.report.stats import DataStats


def queries_table(stats: DataStats) -> Table:
    rows: list[list[Cell]] = []
    for corpus, counts in stats.corpora.items():
        search = counts.get("search", {})
        for split, each in search.get("splits", {}).items():
            mean, most = each["pairs"] / each["queries"], each["most_positives"]
            positives = f"{mean:.2f} (at most {most:,})" if most > 1 else "1"
            figures = each["queries"], positives, each["with_negatives"], search["documents"]
            rows.append([corpus, split, *figures])
    headers = ["Corpus", "Split", "Queries", "Positives a query", "With negatives", "Documents"]
    return Table("Queries, and the distinct documents that they search", headers, rows, range(2, 6))


def warnings(stats: DataStats, corpus: str) -> Iterator[str]:
    if empty := stats.corpora[corpus].get("search", {}).get("empty_documents"):
        yield f"The collection of '{corpus}' leaves out {counted(empty, 'empty document')}."
