"""What the data report says about mined negatives."""

from corpusmill.report.content import Cell, Table
from corpusmill.report.stats import DataStats


def mined_table(stats: DataStats) -> Table:
    searcher = "the base model" if stats.recipe.mines_with_base else "BM25"
    rows: list[list[Cell]] = [
        [corpus, counts["rows"], counts["negatives"], counts["short_rows"]]
        for corpus, report in stats.corpora.items()
        if (counts := report.get("mined"))
    ]
    short = f"Rows with fewer than {stats.recipe.hard_negatives}"
    headers = ["Corpus", "Rows", "Negatives", short]
    return Table(f"Hard negatives, mined with {searcher}", headers, rows, range(1, 4))
