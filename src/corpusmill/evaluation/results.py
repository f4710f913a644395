"""A model's prediction for each test row, and the choice of those that are scored."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.data.units import number_units
from corpusmill.objectives.common.scoring import CORPUS, LANGUAGE, Case

RESULTS = "predictions.jsonl"


@dataclass(frozen=True)
class Result:
    corpus: str
    row: int
    """The position among its corpus's test rows."""
    input_hash: str
    """In hexadecimal, because JSON readers round large numbers."""
    input: dict[str, Any]
    prediction: Any
    reference: Any
    measures: dict[str, Any]
    trained_on: bool = False
    """Whether the model trained on this input, or on another of its group."""
    group: str | None = None
    """The hash of its value in `holdout.group_by`."""
    language: str | None = None
    """The corpus's target language."""
    twin_of: str | None = None
    """The hash of the input that leads its cluster of near twins, if that is another input."""

    @property
    def case(self) -> Case:
        about = {CORPUS: self.corpus, LANGUAGE: self.language}
        return Case(self.prediction, self.reference, self.measures | about)


def units_of(results: Sequence[Result]) -> np.ndarray:
    """Each result's bootstrap unit, as a number. Near twins count as one input."""
    inputs = [result.twin_of or result.input_hash for result in results]
    return number_units(inputs, [result.group for result in results])


def count_twins(results: Sequence[Result]) -> int:
    """How many fewer inputs there are if near twins count as one."""
    clusters = {result.twin_of or result.input_hash for result in results}
    return len({result.input_hash for result in results}) - len(clusters)


def count_units(results: Sequence[Result]) -> int:
    return len(np.unique(units_of(results)))


def propagate_trained_on(results: Sequence[Result]) -> list[Result]:
    """Mark every result of an input or a group as trained on, if any one of them is."""
    # Near twins stay apart here: they change an interval, but not which rows are scored.
    units = number_units([r.input_hash for r in results], [r.group for r in results])
    seen = np.isin(units, units[np.array([result.trained_on for result in results], bool)])
    return [replace(r, trained_on=flag) for r, flag in zip(results, seen.tolist(), strict=True)]


def scored(results: Sequence[Result], *, overlap_allowed: bool = False) -> list[Result]:
    """The results that count in a score: each distinct row that the model did not train on.

    If the model trained on every row, `overlap_allowed` scores those instead.
    """
    unseen = [result for result in results if not result.trained_on]
    first: dict[tuple[str, str, str], Result] = {}
    for result in results if overlap_allowed and not unseen else unseen:
        first.setdefault(_row_key(result), result)
    return list(first.values())


def _row_key(result: Result) -> tuple[str, str, str]:
    return result.corpus, result.input_hash, repr(result.reference)


def comparable(*models: Sequence[Result]) -> list[list[Result]]:
    """Each model's results on the rows that all answered and none trained on, in one order."""
    by_row = [{_row_key(result): result for result in scored(results)} for results in models]
    shared = [row for row in by_row[0] if all(row in each for each in by_row)]
    return [[each[row] for row in shared] for each in by_row]


def positions_by_corpus(results: Sequence[Result]) -> dict[str, np.ndarray]:
    names = np.array([result.corpus for result in results])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def write_results(results: Sequence[Result], folder: Path) -> None:
    with (folder / RESULTS).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(asdict(result), ensure_ascii=False) + "\n" for result in results)


def read_results(folder: Path) -> list[Result]:
    with (folder / RESULTS).open("rb") as file:
        return [Result(**json.loads(line)) for line in file]
