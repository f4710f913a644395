"""What the report says about a hold-out by time."""

from collections.abc import Iterator

from corpusmill.config.sections import SPLITS
from corpusmill.report.content import Cell, Table
from corpusmill.report.stats import DataStats


def dates_table(stats: DataStats) -> Table:
    rows: list[list[Cell]] = [
        [corpus, split, *dates[split]]
        for corpus in stats.corpora
        for split in SPLITS
        if split in (dates := _dates(stats, corpus))
    ]
    return Table("Dates, in UTC", ["Corpus", "Split", "From", "To"], rows)


def warnings(stats: DataStats, corpus: str) -> Iterator[str]:
    dates, holdout = _dates(stats, corpus), stats.recipe.holdout
    if not (holdout and "train" in dates and "test" in dates):
        return
    (train_from, train_to), (test_from, test_to) = dates["train"], dates["test"]
    if test_from == test_to == train_to:
        which = "Every row" if train_from == train_to else "Every test row"
        yield (
            f"{which} of '{corpus}' has the date {test_to}, as some training rows do, so the "
            f"scores say little about later rows. Give '{holdout.by_time}' the time of day too."
        )
    elif holdout.group_by and train_to > test_from:
        yield (
            f"'{corpus}' has training rows up to {train_to} and test rows from {test_from}: each "
            f"value of '{holdout.group_by}' stays in the split of its first row, so the model is "
            "scored only on new ones. To score the newest rows, remove `holdout.group_by`."
        )


def _dates(stats: DataStats, corpus: str) -> dict[str, list[str]]:
    held_out = stats.held_out.get(corpus, {}).values()
    return next((dict(each["dates"]) for each in held_out if "dates" in each), {})
