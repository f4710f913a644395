"""One peer's training run, in a process of its own. Reads a job as JSON, and prints the seconds."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers


class Stopwatch:
    """Times `Trainer.train` alone, whoever calls it, so a peer's tokenizing costs it nothing."""

    def __init__(self) -> None:
        train = transformers.Trainer.train

        def timed(trainer: Any, *arguments: Any, **options: Any) -> Any:
            started = time.monotonic()
            result = train(trainer, *arguments, **options)
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.seconds = time.monotonic() - started
            return result

        transformers.Trainer.train = timed


def blocks(tokenizer: Any, texts: list[str], length: int) -> list[dict[str, list[int]]]:
    ids = [token for row in tokenizer(texts, verbose=False)["input_ids"] for token in row]
    return [{"input_ids": ids[at : at + length]} for at in range(0, len(ids) - length + 1, length)]


def train(job: dict[str, Any]) -> Any:
    rows = [json.loads(line) for line in Path(job["rows"]).read_text().splitlines()]
    arguments = {
        "num_train_epochs": job["epochs"],
        "learning_rate": job["learning_rate"],
        "per_device_train_batch_size": job["batch_size"],
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
        "bf16": torch.cuda.is_available(),
        "disable_tqdm": True,
    }
    if job["peer"] == "txtai":
        from txtai.pipeline import HFTrainer

        return HFTrainer()(job["base"], rows, **arguments)[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["base"])
    if job["task"] == "masked-lm":
        model = transformers.AutoModelForMaskedLM.from_pretrained(job["base"])
        examples = blocks(tokenizer, [row["text"] for row in rows], job["max_length"])
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(job["base"])
        examples = [{**tokenizer(row["text"]), "label": row["label"]} for row in rows]
        collator = transformers.DataCollatorWithPadding(tokenizer)
    if job["peer"] == "grouped":
        arguments["train_sampling_strategy"] = "group_by_length"
    settings = transformers.TrainingArguments(
        job["output"], save_strategy="no", report_to="none", **arguments
    )
    transformers.Trainer(model, settings, collator, examples).train()
    return model


if __name__ == "__main__":
    given, stopwatch = json.load(sys.stdin), Stopwatch()
    train(given).save_pretrained(given["output"])
    print(stopwatch.seconds)
