"""corpusmill beside SetFit on ten Banking77 rows a class, as a table for docs/figures.md.

pip install --no-deps --target /tmp/peers setfit==1.2.0 evaluate && export PYTHONPATH=/tmp/peers
python benchmarks/few_shot_peer.py [--data FOLDER] [--iterations N]

Both start from MiniLM, train in this CPU's best precision, and are timed from loading the base to
having scored the test set. SetFit's own default pairs every row with every other: 585,000 pairs.
`--iterations` draws that many positive and negative pairs for each row, and its paper has 20.
"""

import argparse
import csv
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import setfit
import torch
from datasets import Dataset
from default_cases import MODELS, few_banking_rows
from default_sweep import train_in_this_process

from corpusmill.recipe import parse_recipe
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job


def ours(recipe: dict[str, Any]) -> float:
    finetune.train_in_child = train_in_this_process
    required = {"name": "few", "task": "text-classification", "model": MODELS["minilm"]}
    done = run_until(resolve_job(parse_recipe(required | recipe)), "evaluate")
    return float(done["evaluate"].read_json("metrics.json")["metrics"]["accuracy"])


def columns(file: str) -> dict[str, list[str]]:
    with Path(file).open(encoding="utf-8", newline="") as opened:
        rows = list(csv.DictReader(opened))
    return {"text": [row["text"] for row in rows], "label": [row["category"] for row in rows]}


def theirs(recipe: dict[str, Any], iterations: int, folder: Path) -> float:
    train, test = (columns(recipe["data"]["rows"][split]) for split in ("train", "test"))
    model = setfit.SetFitModel.from_pretrained(MODELS["minilm"])
    settings = setfit.TrainingArguments(
        output_dir=str(folder / "setfit"),
        num_iterations=iterations,
        save_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    trainer = setfit.Trainer(model=model, args=settings, train_dataset=Dataset.from_dict(train))
    # SetFit's own switch for mixed precision means float16, which is for GPUs.
    with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported(), cache_enabled=False):
        trainer.train_embeddings(train["text"], train["label"], args=settings)
    trainer.train_classifier(train["text"], train["label"], args=settings)
    return float(np.mean(np.array(model.predict(test["text"])) == np.array(test["label"])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    parser.add_argument("--data", type=Path, default=default)
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--only", choices=["corpusmill", "SetFit"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CORPUSMILL_HOME"] = folder
        os.environ["CORPUSMILL_STORE"] = str(Path(folder, "store"))
        recipe = few_banking_rows(arguments.data.resolve(), Path(folder), on_test=True)
        contenders = {
            "corpusmill": lambda: ours(recipe),
            "SetFit": lambda: theirs(recipe, arguments.iterations, Path(folder)),
        }
        print("| Trained by | Accuracy | CPU seconds |\n|---|--:|--:|")
        for name in [arguments.only] if arguments.only else contenders:
            started = time.process_time()
            accuracy = contenders[name]()
            print(f"| {name} | {accuracy:.4f} | {time.process_time() - started:.0f} |", flush=True)


if __name__ == "__main__":
    main()
