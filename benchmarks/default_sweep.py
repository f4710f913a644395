"""The training defaults beside their neighbours, as a table for docs/figures.md.

python benchmarks/default_sweep.py [CASE[:MODEL] ...] [--try 'KEY=VALUE ...' ...] [--test]

Each case trains with no `train` section, and then with half and twice the rate, the steps and the
batch size that this chose, with a cosine schedule, and keeping the best validated weights. `--try`
gives the variants instead, where '' is the defaults. All are scored on validation rows. `--test`
scores only the defaults, on the test sets. The whole sweep takes many hours on a CPU, so keep its
models with --store: it then goes on where it stopped.
"""

import argparse
import copy
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import transformers
from default_cases import CASES, MODELS, Case

from corpusmill.recipe import parse_recipe
from corpusmill.recipe.loading import apply_override
from corpusmill.steps import finetune
from corpusmill.steps.floor import FloorStep
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.training.fitting import fit
from corpusmill.training.spec import TrainingSpec

HEADER = """\
| Case | Model | Settings | Steps | Epochs | Batch | Rate | Metric | Score | Trivial | CPU seconds |
|---|---|---|--:|--:|--:|--:|---|--:|--:|--:|"""


def train_in_this_process(spec: TrainingSpec, on_curve: object = None) -> None:
    """A child process would import torch again for every model."""
    spec.checkpoints.mkdir(parents=True, exist_ok=True)
    fit(spec, threading.Event(), lambda event, **fields: None)


def measure(label: str, case: Case, content: dict[str, Any], variant: str) -> dict[str, Any]:
    """Print a row of the table, and return the summary of the training."""
    content = copy.deepcopy(content)
    for override in variant.split():
        apply_override(override, content)
    started = time.process_time()
    job = resolve_job(parse_recipe(content))
    done = run_until(job, "evaluate")
    seconds = time.process_time() - started
    floor, _ = FloorStep(job).run(done)
    used = done["finetune"].read_json("training.json")
    score, trivial = (
        each.read_json("metrics.json")["metrics"][case.metric] for each in (done["evaluate"], floor)
    )
    cells = [label, variant or "Defaults"]
    cells += [f"{used.get(key, 0):g}" for key in ("steps", "epochs", "batch_size")]
    cells += [f"{used.get('learning_rate', 0):.1e}", case.metric, f"{score:.4f}", f"{trivial:.4f}"]
    print(f"| {' | '.join(cells)} | {seconds:.0f} |", flush=True)
    return used


def neighbours(used: dict[str, Any]) -> Iterator[str]:
    for factor in (0.5, 2):
        yield f"train.learning_rate={factor * used['learning_rate']:.2e}"
        yield f"train.steps={round(factor * used['steps'])}"
        size = max(1, round(factor * used["batch_size"]))
        yield f"train.batch_size={size} train.epochs={used['epochs']}"
    yield "train.arguments.lr_scheduler_type=cosine"
    # So much patience never stops the run, but exports the weights with the lowest validation loss.
    yield "train.early_stopping=100"


def sweep(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    name, _, only = name.partition(":")
    case = CASES[name]
    recipe = case.recipe(arguments.data.resolve(), folder, arguments.test)
    for model in [only] if only else case.models:
        content = {"name": "sweep", "task": case.task, **recipe}
        content["model"] = {"base": MODELS[model], **recipe.get("model", {})}
        label, variants = f"{name} | {model}", arguments.variants
        if variants is None:
            used = measure(label, case, content, "")
            variants = [] if arguments.test else neighbours(used)
        for variant in variants:
            measure(label, case, content, variant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default)
    parser.add_argument("--try", dest="variants", nargs="+", metavar="SETTINGS")
    parser.add_argument("--test", action="store_true", help="score the test sets")
    parser.add_argument("--store", type=Path, help="keeps the models for another run")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    finetune.train_in_child = train_in_this_process
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CORPUSMILL_HOME"] = folder
        os.environ["CORPUSMILL_STORE"] = str(arguments.store or Path(folder, "store"))
        print(HEADER)
        for name in arguments.cases:
            sweep(name, Path(folder), arguments)


if __name__ == "__main__":
    main()
