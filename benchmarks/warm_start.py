"""A warm start beside a cold one on Banking77, as a table for docs/figures.md.

python benchmarks/warm_start.py [--data FOLDER] [--model NAME] [--store FOLDER] [--in-a-row N]

Each warm start's champion had 95% of its rows, and every model is scored on the whole test file.
The gate is left out, so that each model in the row starts from the one before it. "Training" is
fitting the head and the optimiser's steps. "Step" adds starting Python, the export and calibration.
With --store, models are reused from an earlier run, and only their training time is shown.
"""

import argparse
import csv
import os
import random
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from corpusmill.models.layout import MODEL
from corpusmill.recipe import parse_recipe
from corpusmill.recipe.champion import Champion
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.store import Artifact

OLD_FRACTION = 0.95
HEADER = """\
| Start | Rows | Steps | Training | Of cold | Step | Of cold | Accuracy | Against cold |
|---|--:|--:|--:|--:|--:|--:|--:|--:|"""


class Result(NamedTuple):
    export: Artifact
    rows: int
    steps: int
    training_seconds: float
    step_seconds: float | None
    accuracy: float | None


class Nights:
    """Trains on the first rows of the shuffled file, as it stood some nights before it was full."""

    def __init__(self, data: Path, model: str, folder: Path) -> None:
        self._data, self._model, self._file = data, model, folder / "train.csv"
        with (data / "train.csv").open(encoding="utf-8", newline="") as file:
            self._header, *self._rows = csv.reader(file)
        random.Random(0).shuffle(self._rows)  # The file is grouped by label.

    def train(self, nights_before: int, champion: Result | None, *, score: bool) -> Result:
        rows = self._rows[: round(len(self._rows) * OLD_FRACTION**nights_before)]
        with self._file.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([self._header, *rows])
        files = {"train": str(self._file), "test": str(self._data / "test.csv")}
        recipe = {
            "name": "warm-start-benchmark",
            "task": "text-classification",
            "data": {"banking": {**files, "columns": {"label": "category"}}},
            "model": self._model,
            "train": {"warm_start": "champion"},
        }
        job = resolve_job(parse_recipe(recipe))
        if champion:
            digest, stored = champion.export.digest(MODEL), champion.export.name
            pinned = Champion(version=100 - nights_before, digest=digest, stored=stored)
            job = job.model_copy(update={"champion": pinned})
        done = run_until(job, "tokenizer")
        started = time.monotonic()
        done["finetune"], computed = FinetuneStep(job).run(done)
        seconds = time.monotonic() - started if computed else None
        summary = done["finetune"].read_json("training.json")
        assert ("warm_start_version" in summary) == bool(champion)
        accuracy = None
        if score:
            scores, _ = EvaluateStep(job).run(done)
            accuracy = scores.read_json("metrics.json")["metrics"]["accuracy"]
        return Result(
            done["finetune"], len(rows), summary["steps"], summary["seconds"], seconds, accuracy
        )


def show(name: str, result: Result, cold: Result) -> None:
    cells = [name, f"{result.rows:,}", str(result.steps)]
    pairs = (
        (result.training_seconds, cold.training_seconds),
        (result.step_seconds, cold.step_seconds),
    )
    for ours, colds in pairs:
        cells += [f"{ours:.1f} s" if ours else "", f"{ours / colds:.0%}" if ours and colds else ""]
    assert result.accuracy is not None and cold.accuracy is not None
    cells += [f"{result.accuracy:.4f}", f"{result.accuracy - cold.accuracy:+.4f}"]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(nights: Nights, in_a_row: int) -> None:
    print(HEADER)
    cold = nights.train(0, None, score=True)
    show("Cold", cold, cold)
    for count in dict.fromkeys((1, in_a_row)):
        model = nights.train(count, None, score=True)
        show(f"Cold, on {OLD_FRACTION**count:.0%} of the rows", model, cold)
        for nights_before in reversed(range(count)):
            model = nights.train(nights_before, model, score=nights_before == 0)
        show("Warm from that" if count == 1 else f"The last of {count} in a row", model, cold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = Path(__file__).resolve().parents[2] / "shared" / "data" / "banking77"
    parser.add_argument("--data", type=Path, default=default, help="has train.csv and test.csv")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--store", type=Path, help="keeps the models for another run")
    parser.add_argument("--in-a-row", type=int, default=10, metavar="N")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CORPUSMILL_HOME"] = folder
        os.environ["CORPUSMILL_STORE"] = str(arguments.store or Path(folder, "store"))
        for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
            os.environ.pop(name, None)
        compare(Nights(arguments.data.resolve(), arguments.model, Path(folder)), arguments.in_a_row)


if __name__ == "__main__":
    main()
