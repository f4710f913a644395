"""The units of evidence: test rows that the bootstrap draws together, and that count as one."""

from collections.abc import Hashable, Sequence

import numpy as np

MIN_UNITS = 10
"""The fewest units that a confidence interval or a comparison needs."""


def number_units(inputs: Sequence[Hashable], groups: Sequence[Hashable | None]) -> np.ndarray:
    """Each row's unit, as a number: its group if it has one, else its input.

    All rows of an input go to the group of the first. If their groups were merged instead, one
    "Thanks" from every customer would leave a single unit.
    """
    numbers: dict[Hashable, int] = {}
    unit_of_input: dict[Hashable, int] = {}
    for each, group in zip(inputs, groups, strict=True):
        if each not in unit_of_input:
            name = ("input", each) if group is None else ("group", group)
            unit_of_input[each] = numbers.setdefault(name, len(numbers))
    return np.array([unit_of_input[each] for each in inputs], np.int64)
