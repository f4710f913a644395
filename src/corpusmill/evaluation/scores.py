"""Per-row results, and the metrics over them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.evaluation.predictor import Predictor
from corpusmill.objectives import Objective
from corpusmill.objectives.base import Case, Scorer
from corpusmill.progress import Update

RESULTS = "predictions.jsonl"
METRICS = "metrics.json"
_CASES_BETWEEN_UPDATES = 512


@dataclass(frozen=True)
class Result:
    corpus: str
    row: int
    """The position among its corpus's test rows."""
    input_hash: str
    """Hexadecimal, as JSON readers round large numbers."""
    input: dict[str, Any]
    prediction: Any
    reference: Any
    measures: dict[str, Any]

    @property
    def case(self) -> Case:
        return Case(self.prediction, self.reference, self.measures)


def answer_cases(predictor: Predictor, corpus: str, rows: pa.Table, show: Update) -> list[Result]:
    objective = predictor.objective
    cases = objective.cases(rows)
    results = []
    for start in range(0, len(cases), _CASES_BETWEEN_UPDATES):
        some = cases[start : start + _CASES_BETWEEN_UPDATES]
        chosen = rows.take([position for position, _ in some])
        answers = predictor.assess_rows(chosen, corpus)
        inputs = chosen.select(objective.inputs_in(chosen)).to_pylist()
        for (position, reference), hashed, given, answer in zip(
            some, chosen["_input"].to_pylist(), inputs, answers, strict=True
        ):
            said = answer.pop("prediction")
            results.append(
                Result(corpus, position, f"{hashed:016x}", given, said, reference, answer)
            )
        show(len(results) * len(rows) // len(cases), "rows")
    return results


def scorer_of(objective: Objective, metric: str, results: Sequence[Result]) -> Scorer:
    return objective.scorer(metric, [result.case for result in results])


def positions_by_corpus(results: Sequence[Result]) -> dict[str, np.ndarray]:
    names = np.array([result.corpus for result in results])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def summarise(objective: Objective, results: Sequence[Result]) -> dict[str, Any]:
    metrics = objective.reported_metrics() if results else ()
    scorers = {metric: scorer_of(objective, metric, results) for metric in metrics}

    def measure(positions: np.ndarray) -> dict[str, float]:
        return {metric: score(positions) for metric, score in scorers.items()}

    return {
        "metrics": measure(np.arange(len(results))),
        "metrics_by_corpus": {
            corpus: measure(positions) for corpus, positions in positions_by_corpus(results).items()
        },
    }


def write_results(results: Sequence[Result], folder: Path) -> None:
    with (folder / RESULTS).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(asdict(result), ensure_ascii=False) + "\n" for result in results)


def read_results(folder: Path) -> list[Result]:
    with (folder / RESULTS).open("rb") as file:
        return [Result(**json.loads(line)) for line in file]
