"""A reranker, tuned with no training settings, against the order of BM25's first 20.

python benchmarks/obliqa_subset.py DATA/obliqa FOLDER
python benchmarks/reranker_gain.py FOLDER [--untuned] [--bf16]
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import torch

from corpusmill import load_recipe
from corpusmill.evaluation.scores import METRICS
from corpusmill.steps.evaluate import EvaluateStep, RivalStep
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.search_baseline import search_scores

BASE = "cross-encoder/ms-marco-MiniLM-L6-v2"


def show(name: str, summary: dict[str, dict[str, object]]) -> None:
    cpu_seconds = sum(os.times()[:4])
    print(name, summary["metrics"], summary["intervals"], f"{cpu_seconds:.0f} CPU-s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="A BEIR folder")
    parser.add_argument("--untuned", action="store_true", help="Score the base too")
    parser.add_argument("--bf16", action="store_true", help="Score in bfloat16, to save time")
    options = parser.parse_args()
    data = {"obliqa": {"format": "beir", "train": str(options.folder.resolve())}}
    with tempfile.TemporaryDirectory() as folder:
        recipe = Path(folder, "recipe.yaml")
        settings = {"name": "reranker", "task": "reranking", "data": data, "model": BASE}
        recipe.write_text(json.dumps(settings))
        job = resolve_job(load_recipe(recipe))
    done = run_until(job, "finetune")
    print(f"Trained after {sum(os.times()[:4]):.0f} CPU-s", flush=True)
    # The store does not know the precision, so give such a run a CORPUSMILL_HOME of its own.
    with torch.autocast("cpu", torch.bfloat16, enabled=options.bf16):
        done["evaluate"] = EvaluateStep(job).run(done)[0]
        show("tuned", done["evaluate"].read_json(METRICS))
        others = search_scores(job, done, None)
        show("BM25", others["baseline"])
        print("The tuned model beats BM25 at the gate's confidence:", others["baseline"]["beaten"])
        if options.untuned:
            show("untuned", RivalStep(job, None).run(done)[0].read_json(METRICS))


if __name__ == "__main__":
    main()
