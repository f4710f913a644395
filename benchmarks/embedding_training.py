"""What tuning MiniLM gains on a BEIR folder, how fast it trains, and who else can load the export.

python benchmarks/embedding_training.py score FOLDER
python benchmarks/embedding_training.py speed FOLDER
python benchmarks/embedding_training.py peers FOLDER EXPORT
"""

import argparse
import json
import os
import sys
import tempfile
import threading
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.inference.predictor import Predictor
from corpusmill.recipe import parse_recipe
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.training.child import KEEP_FREED_MEMORY
from corpusmill.training.spec import TrainingSpec

BASE = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, BATCH_SIZE, LENGTH, RATE = 12, 32, 128, 1e-4


def pairs_in(folder: Path, count: int) -> dict[str, list[str]]:
    """A random draw of the training pairs, by role."""

    def texts(name: str) -> dict[str, str]:
        records = map(json.loads, (folder / name).read_text(encoding="utf-8").splitlines())
        return {r["_id"]: f"{r.get('title', '')} {r['text']}".strip() for r in records}

    queries, documents = texts("queries.jsonl"), texts("corpus.jsonl")
    lines = (folder / "qrels/train.tsv").read_text().splitlines()[1:]
    drawn = [line.split("\t") for line in np.random.default_rng(0).permutation(lines)[:count]]
    return {
        "query": [queries[ids[0]] for ids in drawn],
        "positive": [documents[ids[1]] for ids in drawn],
    }


def run(until: str, **recipe: Any) -> dict[str, Any]:
    return run_until(resolve_job(parse_recipe({"name": "b", "task": "embedding", **recipe})), until)


def score(folder: Path) -> None:
    data = {"beir": {"format": "beir", "train": str(folder)}}
    untuned = run("evaluate", data=data, model=BASE, train=False)
    print("Untuned:", untuned["evaluate"].read_json("metrics.json")["metrics"])
    done = run("evaluate", data=data, model=BASE)
    summary = done["finetune"].read_json("training.json")
    print({name: value for name, value in summary.items() if name != "curve"})
    print(done["evaluate"].read_json("metrics.json")["metrics"])
    print(f"The export is {done['finetune'].folder / 'model'}.")


def our_seconds(pairs: dict[str, list[str]], scratch: Path) -> float:
    """CPU seconds from loading the model to the end of the last step."""
    from corpusmill.training.fitting import fit

    times = []

    def train_here(spec: TrainingSpec, _: Any) -> None:
        def report(event: str, **_: Any) -> None:
            if event == "step":
                times.append(time.process_time())

        times.append(time.process_time())
        fit(spec, threading.Event(), report)

    setattr(finetune, "train_in_child", train_here)  # noqa: B010
    file = scratch / "pairs.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in pa.table(pairs).to_pylist()))
    train = {"steps": STEPS, "batch_size": BATCH_SIZE, "learning_rate": RATE, "precision": "bf16"}
    model = {"base": BASE, "max_length": LENGTH}
    run("finetune", data={"pairs": {"train": str(file)}}, holdout=False, model=model, train=train)
    return times[-1] - times[0]


def their_seconds(pairs: dict[str, list[str]], scratch: Path, **config: float) -> float:
    import sentence_transformers as peer
    from datasets import Dataset
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    arguments = peer.SentenceTransformerTrainingArguments(
        str(scratch),
        max_steps=STEPS,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=RATE,
        bf16=True,
        use_cpu=True,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    model = peer.SentenceTransformer(BASE, device="cpu", config_kwargs=config)
    model.max_seq_length = LENGTH
    loss, rows = MultipleNegativesRankingLoss(model), Dataset.from_dict(pairs)
    trainer = peer.SentenceTransformerTrainer(model, arguments, rows, loss=loss)
    started = time.process_time()
    trainer.train()
    return time.process_time() - started


def speed(folder: Path) -> None:
    if KEEP_FREED_MEMORY.keys() - os.environ.keys():
        # Both get corpusmill's setting of the allocator, which is read when a process starts.
        os.execve(sys.executable, [sys.executable, *sys.argv], KEEP_FREED_MEMORY | dict(os.environ))
    pairs = pairs_in(folder, STEPS * BATCH_SIZE)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(CORPUSMILL_HOME=scratch, CORPUSMILL_STORE=scratch)
        os.environ["CORPUSMILL_DEVICE"] = "cpu"
        ours = our_seconds(pairs, Path(scratch))
        print(f"corpusmill: {ours:.1f} CPU seconds", flush=True)
        no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        for name, config in {"": {}, " without dropout": no_dropout}.items():
            theirs = their_seconds(pairs, Path(scratch), **config)
            print(f"sentence-transformers{name}: {theirs:.1f}, {theirs / ours:.2f} times as long")


def peers(folder: Path, export: Path) -> None:
    from sentence_transformers import SentenceTransformer

    pairs, predictor = pairs_in(folder, 16), Predictor(export)
    tables = (pa.table({role: texts}) for role, texts in pairs.items())
    answers = [each for rows in tables for each in predictor.evaluate_rows(rows, "beir")]
    ours = np.array([answer["prediction"] for answer in answers])
    print(f"{sum('truncated' in answer for answer in answers)} of {len(ours)} texts are cut")
    model = SentenceTransformer(str(export))
    found = {
        "sentence-transformers": [
            model.encode_query(pairs["query"]),
            model.encode_document(pairs["positive"]),
        ]
    }
    if find_spec("txtai"):
        from txtai import Embeddings

        index = Embeddings(path=str(export), backend="numpy")
        found["txtai"] = [
            index.batchtransform(pairs["query"], "query"),
            index.batchtransform(pairs["positive"], "data"),
        ]
    for name, vectors in found.items():
        print(f"{name}: differs by at most {np.abs(np.concatenate(vectors) - ours).max():.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["score", "speed", "peers"])
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    measure: Any = {"score": score, "speed": speed, "peers": peers}[options.measure]
    measure(*(folder.absolute() for folder in options.folders))
