"""Per-row results, and the metrics over them."""

import json
from collections.abc import Iterator, Sequence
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
RESAMPLES = 1000
FEWEST_ROWS = 10
"""Fewer rows than this can show neither a spread, nor a gain, nor that a corpus has collapsed."""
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


def new_to(results: Sequence[Result], *trained_on: np.ndarray) -> list[Result]:
    """The results whose inputs are in none of these sets of hashes."""
    hashes = np.array([int(result.input_hash, 16) for result in results], np.uint64)
    seen = np.isin(hashes, np.concatenate(trained_on))
    return [result for result, was_seen in zip(results, seen, strict=True) if not was_seen]


def positions_by_corpus(results: Sequence[Result]) -> dict[str, np.ndarray]:
    names = np.array([result.corpus for result in results])
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def resamples(positions: np.ndarray) -> Iterator[np.ndarray]:
    """Bootstrap samples. They are the same every time, so that equal results give equal bytes."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield positions[random.integers(len(positions), size=len(positions))]


def interval(score: Scorer, positions: np.ndarray) -> list[float] | None:
    """The middle 95% of the scores of bootstrap samples."""
    if len(positions) < FEWEST_ROWS:
        return None
    scores = [score(sample) for sample in resamples(positions)]
    return [float(end) for end in np.quantile(scores, [0.025, 0.975], method="nearest")]


def summarise(objective: Objective, results: Sequence[Result]) -> dict[str, Any]:
    cases = [result.case for result in results]
    metrics = objective.reported_metrics() if results else ()
    scorers = {metric: objective.scorer(metric, cases) for metric in metrics}
    everything, corpora = np.arange(len(results)), positions_by_corpus(results)

    def measure(positions: np.ndarray) -> dict[str, float]:
        return {metric: score(positions) for metric, score in scorers.items()}

    def spread(positions: np.ndarray) -> dict[str, list[float] | None]:
        return {metric: interval(score, positions) for metric, score in scorers.items()}

    intervals = spread(everything)
    return {
        "metrics": measure(everything),
        "metrics_by_corpus": {corpus: measure(at) for corpus, at in corpora.items()},
        "intervals": intervals,
        "intervals_by_corpus": {
            corpus: spread(at) if len(corpora) > 1 else intervals for corpus, at in corpora.items()
        },
        "signatures": objective.signatures(cases) if results else {},
    }


def write_results(results: Sequence[Result], folder: Path) -> None:
    with (folder / RESULTS).open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(asdict(result), ensure_ascii=False) + "\n" for result in results)


def read_results(folder: Path) -> list[Result]:
    with (folder / RESULTS).open("rb") as file:
        return [Result(**json.loads(line)) for line in file]
