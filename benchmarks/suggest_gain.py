"""What the rows that `suggest` chooses gain over random ones, as a table for docs/figures.md.

python benchmarks/suggest_gain.py [--data FOLDER] [--model NAME] [--seeds N] [--pool N]
                                  [--steps N] [--test-every N]

Each seed draws 250 labelled rows and a pool from Banking77's training file. A model trains on the
250, and `suggest` chooses 250 more for it. Those, or 250 random ones, are added for a new model.
"""

import argparse
import csv
import os
import random
import statistics
import tempfile
import threading
from pathlib import Path

from corpusmill import load_model
from corpusmill.cli.suggestions import write_suggestions
from corpusmill.evaluation.user_file import UserFile
from corpusmill.models.layout import MODEL
from corpusmill.recipe import parse_recipe
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.training.fitting import fit

ROWS = 250
Rows = list[list[str]]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def write(path: Path, rows: Rows) -> str:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["text", "label"], *rows])
    return str(path)


def train_here(spec, on_curve=None) -> None:
    """Saves importing torch again for each of the small models."""
    spec.checkpoints.mkdir(parents=True, exist_ok=True)
    fit(spec, threading.Event(), lambda event, **fields: None)


def train(rows: Rows, folder: Path, seed: int, arguments: argparse.Namespace) -> Path:
    recipe = {
        "name": "suggest-benchmark",
        "task": "text-classification",
        "data": {"banking": {"train": write(folder / "train.csv", rows)}},
        "model": arguments.model,
        "holdout": False,
        "seed": seed,
        "train": {"steps": arguments.steps} if arguments.steps else {},
    }
    return run_until(resolve_job(parse_recipe(recipe)), "finetune")["finetune"].fetch(MODEL)


def compare(seed: int, folder: Path, arguments: argparse.Namespace) -> list[float]:
    """The accuracy with random rows, and with suggested ones."""
    rows = read(arguments.data / "train.csv")
    test = read(arguments.data / "test.csv")[:: arguments.test_every]
    random.Random(seed).shuffle(rows)
    labelled, pool = rows[:ROWS], rows[ROWS:][: arguments.pool]
    first, output = train(labelled, folder, seed, arguments), folder / f"suggested-{seed}.csv"
    unlabelled = write(folder / "pool.csv", [[text, ""] for text, _ in pool])
    write_suggestions(str(first), UserFile(unlabelled), ROWS, output, as_json=False)
    labels = dict(pool)
    suggested = [[text, labels[text]] for text, *_ in read(output)]
    accuracies = []
    for added in (pool[:ROWS], suggested):
        model = load_model(train(labelled + added, folder, seed, arguments))
        answers = zip(model.predict(text for text, _ in test), test, strict=True)
        accuracies.append(statistics.mean(a["prediction"] == row[1] for a, row in answers))
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = Path(__file__).resolve().parents[2] / "shared" / "data" / "banking77"
    parser.add_argument("--data", type=Path, default=default, help="has train.csv and test.csv")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--seeds", type=int, default=5, metavar="N")
    parser.add_argument("--pool", type=int, metavar="N", help="by default all other rows")
    parser.add_argument("--steps", type=int, metavar="N", help="by default the recipe's")
    parser.add_argument("--test-every", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    finetune.train_in_child = train_here
    print("| Seed | Random | Suggested |\n|---|--:|--:|")
    results = []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["CORPUSMILL_HOME"] = os.environ["CORPUSMILL_STORE"] = folder
            results.append(compare(seed, Path(folder), arguments))
        print("| {} | {:.3f} | {:.3f} |".format(seed, *results[-1]), flush=True)
    print("| Mean | {:.3f} | {:.3f} |".format(*map(statistics.mean, zip(*results, strict=True))))


if __name__ == "__main__":
    main()
