"""What the data report says about the near twins of the test inputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from corpusmill.data.units import MIN_UNITS
from corpusmill.report.content import Section, Table, counted, percent
from corpusmill.report.stats import DataStats

CURE = "`checks.remove_overlap: near` removes those twins from train."
_WARNING_FRACTION = 0.05


def twin_count(in_train: int, test_inputs: int) -> str:
    return (
        f"{in_train:,} of {counted(test_inputs, 'test input')} ({percent(in_train / test_inputs)}) "
        f"{'has' if in_train == 1 else 'have'} a near twin in train."
    )


def section(stats: DataStats) -> Section:
    """It shows no test row, so that nobody corrects one to suit a model."""
    twins, rows = stats.twins, []
    note = "Two inputs are near twins if they share at least 80% of their character 5-grams."
    if twins and twins["test_inputs"]:
        rows = [[twins["test_inputs"], len(twins["in_train"]), twins["units"]]]
        if twins["in_train"]:
            note += f" A test input with a twin in train tends to raise the score. {CURE}"
    headers = ["Test inputs", "With a near twin in train", "Units of evidence"]
    note += " Near twins within the test set are one unit of evidence, and so is a group."
    return Section("Near twins", note, [Table("", headers, rows, range(3))])


def warnings(stats: DataStats) -> Iterator[str]:
    twins = stats.twins
    if not (twins and stats.recipe.model):
        return
    if len(twins["in_train"]) > _WARNING_FRACTION * twins["test_inputs"]:
        count = twin_count(len(twins["in_train"]), twins["test_inputs"])
        yield f"{count} The scores may be higher than on new rows. {CURE}"
    if problem := too_few_units(twins):
        yield problem


def too_few_units(twins: Mapping[str, Any] | None) -> str | None:
    """A message if the test rows would be enough for the gate, but for their near twins."""
    if not twins or not twins["units"] < MIN_UNITS <= twins["units_without_twins"]:
        return None
    return (
        f"Near twins count once, so the {twins['test_inputs']:,} test inputs count as "
        f"{twins['units']:,}, and it takes {MIN_UNITS} to judge a model. Add rows that are worded "
        "differently, or give a corpus `test` files with such rows."
    )
