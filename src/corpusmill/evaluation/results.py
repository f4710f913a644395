"""A model's prediction for each test row, and the choice of those that are scored."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.data.hashing import row_hashes, table_hashes
from corpusmill.inference.scorers import Scorers
from corpusmill.objectives import Objective
from corpusmill.objectives.common.scoring import CORPUS, LANGUAGE, Case
from corpusmill.preprocessing.redacting import known_unredacted
from corpusmill.utils.progress import Update

RESULTS = "predictions.jsonl"
_CASES_IN_A_CHUNK = 512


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

    @property
    def case(self) -> Case:
        about = {CORPUS: self.corpus, LANGUAGE: self.language}
        return Case(self.prediction, self.reference, self.measures | about)


def answer_rows(
    scorers: Scorers,
    objective: Objective,
    corpus: str,
    rows: pa.Table,
    *,
    language: str | None,
    trained_on: np.ndarray,
    trained_with: Sequence[str],
    show: Update,
) -> list[Result]:
    """Predict `rows`. The recipe's `objective`, not the model's, sets references and classes."""
    cases = objective.cases(rows)
    hashes = rows["_input"].to_numpy()
    seen = np.isin(hashes, trained_on) | known_unredacted(rows, trained_on)
    for key in objective.former_keys(rows, trained_with):
        seen |= np.isin(table_hashes(key), trained_on)
    groups = row_hashes(rows, ["_group"]) if "_group" in rows.column_names else None
    results = []
    chunks = [cases[at : at + _CASES_IN_A_CHUNK] for at in range(0, len(cases), _CASES_IN_A_CHUNK)]
    tables = [rows.take([position for position, _ in chunk]) for chunk in chunks]
    answered = scorers.evaluate_chunks(tables, corpus)
    for chunk, chosen, answers in zip(chunks, tables, answered, strict=True):
        inputs = chosen.select(objective.inputs_in(chosen)).to_pylist()
        for (position, reference), model_input, answer in zip(chunk, inputs, answers, strict=True):
            results.append(
                Result(
                    corpus=corpus,
                    row=position,
                    input_hash=f"{hashes[position]:016x}",
                    input=model_input,
                    prediction=objective.rename_prediction(answer.pop("prediction")),
                    reference=reference,
                    measures=answer,
                    trained_on=bool(seen[position]),
                    group=None if groups is None else f"{groups[position]:016x}",
                    language=language,
                )
            )
        show(len(results) * len(rows) // len(cases), "rows")
    return results


def units_of(results: Sequence[Result]) -> np.ndarray:
    """Each result's bootstrap unit, as a number: its group if it has one, else its input."""
    numbers: dict[str, int] = {}
    unit_of_input: dict[str, int] = {}
    for result in results:
        if result.input_hash not in unit_of_input:
            name = f"group {result.group}" if result.group else result.input_hash
            unit_of_input[result.input_hash] = numbers.setdefault(name, len(numbers))
    return np.array([unit_of_input[result.input_hash] for result in results], np.int64)


def count_units(results: Sequence[Result]) -> int:
    return len(np.unique(units_of(results)))


def propagate_trained_on(results: Sequence[Result]) -> list[Result]:
    """Mark every result of an input or a group as trained on, if any one of them is."""
    units = units_of(results)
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
