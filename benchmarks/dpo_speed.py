"""CPU-seconds of DPO beside TRL's, as a table for docs/figures.md.

python benchmarks/dpo_speed.py DATA/mlqe-postedit-ende [--pairs N] [--full] [TRAINER ...]

Each trainer has a process of its own, and trains the same model in float32 for one epoch, on the
same pairs and at the same mean batch size. The time includes the reference model's pass.
corpusmill's also includes loading that model, and nobody's includes saving the trained one.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import transformers

from corpusmill.recipe import parse_recipe
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.reference import ReferenceStep
from corpusmill.steps.resolve import resolve_job
from corpusmill.training.child import KEEP_FREED_MEMORY
from corpusmill.training.fitting import fit

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCH_SIZE, RATE = 8, 1e-5
TRAINERS = {
    "corpusmill": "corpusmill",
    "trl-best": "TRL: precomputed reference, no checkpointing, length grouping",
    "trl": "TRL's defaults",
}
Rows = list[dict[str, Any]]


def read_pairs(data: Path, count: int) -> Rows:
    speakers = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
    with gzip.open(data / "train.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [
            {role: [{"role": speakers[role], "content": row[role]}] for role in speakers}
            for row in map(json.loads, islice(lines, count))
        ]


def ours(rows: Rows, folder: Path, *, lora: bool) -> float:
    os.environ["CORPUSMILL_HOME"] = str(folder)
    os.environ["CORPUSMILL_STORE"] = str(folder / "store")
    (folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = {
        "name": "benchmark",
        "task": "preference",
        "data": {"pairs": {"train": "pairs.jsonl"}},
        "holdout": False,
        # TRL turns the adapters' dropout off.
        "model": {"base": BASE, "lora": {"dropout": 0} if lora else False},
        "train": {"epochs": 1, "batch_size": BATCH_SIZE, "learning_rate": RATE},
    }
    recipe["train"] |= {"precision": "fp32", "checkpoint_seconds": 1e6}
    job = resolve_job(parse_recipe(recipe, folder))
    prepared, times = run_until(job, "tokenizer"), {}
    started = time.process_time()
    ReferenceStep(job).run(prepared)
    reference = time.process_time() - started

    def train_here(spec: Any, on_curve: Any) -> None:
        spec.checkpoints.mkdir(parents=True, exist_ok=True)
        fit(spec, threading.Event(), lambda event, **_: times.update({event: time.process_time()}))

    finetune.train_in_child = train_here
    run_until(job, "finetune")
    return reference + times["step"] - times["start"]


def theirs(rows: Rows, folder: Path, *, lora: bool, at_its_best: bool) -> float:
    import datasets
    import peft
    import trl

    model = transformers.AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    arguments = {"num_train_epochs": 1, "per_device_train_batch_size": BATCH_SIZE}
    arguments |= {"learning_rate": RATE, "bf16": False, "use_cpu": True, "disable_tqdm": True}
    if at_its_best:
        arguments |= {"precompute_ref_log_probs": True, "activation_checkpointing": False}
        # Its batches are then sorted by length, also in the reference's pass.
        arguments["train_sampling_strategy"] = "sequential"
        rows = sorted(rows, key=lambda row: padded_length(row, tokenizer))
    settings = trl.DPOConfig(str(folder), save_strategy="no", report_to="none", **arguments)
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")
    dataset = datasets.Dataset.from_list(rows)
    started = time.process_time()
    trl.DPOTrainer(
        model,
        args=settings,
        train_dataset=dataset,
        processing_class=tokenizer,
        peft_config=adapters if lora else None,
    ).train()
    return time.process_time() - started


def padded_length(row: dict[str, Any], tokenizer: Any) -> int:
    prompt, *answers = (len(tokenizer.encode(turn["content"])) for [turn] in row.values())
    return prompt + max(answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("trainers", nargs="*", default=list(TRAINERS))
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--full", action="store_true", help="train all weights, without LoRA")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    given = parser.parse_intermixed_args()
    if given.only:
        rows, lora = read_pairs(given.data, given.pairs), not given.full
        with tempfile.TemporaryDirectory() as folder:
            if given.only == "corpusmill":
                print(ours(rows, Path(folder), lora=lora))
            else:
                print(theirs(rows, Path(folder), lora=lora, at_its_best=given.only == "trl-best"))
        return
    print("| Trained by | CPU-seconds a pair | corpusmill's speed-up |\n|---|--:|--:|")
    seconds = {}
    for name in dict.fromkeys(["corpusmill", *given.trainers]):
        # TRL gets corpusmill's settings of the allocator too.
        command, env = [sys.executable, *sys.argv, "--only", name], KEEP_FREED_MEMORY | os.environ
        output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE, text=True)
        seconds[name] = float(output.stdout.splitlines()[-1]) / given.pairs
        ratio = seconds[name] / seconds["corpusmill"]
        print(f"| {TRAINERS[name]} | {seconds[name]:.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
