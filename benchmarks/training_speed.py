"""Real (unpadded) tokens a second, beside txtai and transformers' Trainer, on a CPU or a GPU.

python benchmarks/training_speed.py --data DATA classify --model NAME [--rows N] [--epochs N]
python benchmarks/training_speed.py --data DATA mask --model NAME [--rows N]

All train every weight of the same model on the same rows, at the same rate and mean batch size.
corpusmill's seconds include fitting a classifier's head first, whose tokens are not counted. With
--random-head it starts from the peers' head instead. txtai is left out where it is not installed.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import transformers
from training_peers import blocks

from corpusmill.recipe import parse_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job

PEERS = {
    "txtai": "txtai",
    "dynamic": "Trainer, dynamic padding",
    "grouped": "Trainer, length grouping",
}
BLOCK_TOKENS = 128


def banking(data: Path, split: str) -> list[dict[str, Any]]:
    names = json.loads((data / "banking77" / "categories.json").read_text())
    with (data / "banking77" / f"{split}.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    return [{"text": row["text"], "label": names.index(row["category"])} for row in rows]


def wikitext(data: Path, split: str) -> list[dict[str, Any]]:
    lines = (data / "wikitext2" / f"{split}.txt").read_text(encoding="utf-8").splitlines()
    return [{"text": line.strip()} for line in lines if line.strip()]


@torch.inference_mode()
def accuracy(folder: Path, tokenizer: Any, rows: list[dict[str, Any]]) -> float:
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    rows, right = sorted(rows, key=lambda row: len(row["text"])), 0
    for some in (rows[at : at + 64] for at in range(0, len(rows), 64)):
        inputs = tokenizer([row["text"] for row in some], padding=True, return_tensors="pt")
        predicted = model(**inputs).logits.argmax(-1).tolist()
        right += sum(guess == row["label"] for guess, row in zip(predicted, some, strict=True))
    return right / len(rows)


@torch.inference_mode()
def masked_loss(folder: Path, tokenizer: Any, rows: list[dict[str, Any]]) -> float:
    torch.manual_seed(0)
    examples = blocks(tokenizer, [row["text"] for row in rows], BLOCK_TOKENS)[:32]
    batch = transformers.DataCollatorForLanguageModeling(tokenizer)(examples)
    return float(transformers.AutoModelForMaskedLM.from_pretrained(folder)(**batch).loss)


def ours(job: dict[str, Any]) -> tuple[float, Path]:
    """The seconds include tokenizing and checkpoints."""
    recipe = {
        "name": "benchmark",
        "task": job["task"],
        "data": {"rows": {"train": job["rows"]}},
        "holdout": False,
        "model": {"base": job["base"], "max_length": job["max_length"]},
        "train": {name: job[name] for name in ("epochs", "learning_rate", "batch_size")},
    }
    if job["task"] == "text-classification":
        recipe["labels"] = {"names": list(range(77))}
    trained = run_until(resolve_job(parse_recipe(recipe)), "finetune")["finetune"]
    return trained.read_json("training.json")["seconds"], trained.folder / "model"


def theirs(job: dict[str, Any], peer: str, folder: Path) -> tuple[float, Path]:
    command = [sys.executable, Path(__file__).with_name("training_peers.py")]
    job = {**job, "peer": peer, "output": str(folder / peer)}
    done = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{PEERS[peer]} failed:\n{done.stderr}")
    return float(done.stdout.splitlines()[-1]), folder / peer


def compare(options: argparse.Namespace, folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    transformers.set_seed(0)
    if options.task == "classify":
        rows, test = banking(options.data, "train")[: options.rows], banking(options.data, "test")
        tokens = sum(map(len, tokenizer([row["text"] for row in rows])["input_ids"]))
        auto, head = transformers.AutoModelForSequenceClassification, {"num_labels": 77}
        job = {"task": "text-classification", "batch_size": 32, "max_length": None}
        peers, score = [peer for peer in PEERS if peer != "txtai" or find_spec(peer)], accuracy
    else:
        rows, test = wikitext(options.data, "valid")[: options.rows], wikitext(options.data, "test")
        tokens = BLOCK_TOKENS * len(blocks(tokenizer, [row["text"] for row in rows], BLOCK_TOKENS))
        auto, head = transformers.AutoModelForMaskedLM, {}
        job = {"task": "masked-lm", "batch_size": 8, "max_length": BLOCK_TOKENS}
        peers, score = ["dynamic"], masked_loss
    auto.from_pretrained(options.model, **head).save_pretrained(folder / "base")
    tokenizer.save_pretrained(folder / "base")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    job |= {"base": str(folder / "base"), "rows": str(folder / "rows.jsonl")}
    job |= {"epochs": options.epochs, "learning_rate": options.learning_rate}
    own_base = options.model if head and not options.random_head else job["base"]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    print(f"{options.model}, {tokens * options.epochs:,} tokens, on {device}")
    print(f"{'':26}{'tokens/s':>10}{'ours is':>9}{score.__name__:>13}")
    our_seconds = 0.0
    for peer in (None, *peers):
        seconds, trained = theirs(job, peer, folder) if peer else ours(job | {"base": own_base})
        our_seconds = our_seconds or seconds
        print(
            f"{PEERS.get(peer, 'corpusmill'):26}{tokens * options.epochs / seconds:>10,.0f}"
            f"{seconds / our_seconds:>8.2f}×{score(trained, tokenizer, test):>13.3f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds banking77 and wikitext2")
    parser.add_argument("task", choices=["classify", "mask"])
    parser.add_argument("--model", required=True)
    parser.add_argument("--rows", type=int, help="by default, all")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--random-head", action="store_true")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(CORPUSMILL_HOME=scratch, CORPUSMILL_STORE=scratch)
        compare(parser.parse_args(), Path(scratch))
