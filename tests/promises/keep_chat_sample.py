"""Writes an archive of chat models, for later releases to open.

    python tests/promises/keep_chat_sample.py chat-N

It has a model that calls tools, a preference model that started from it, and their answers.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from promises.keep_drift_sample import anonymous
from serving import chat_models
from serving.chat_models import TOOLS, call, says, user
from workshop import job_of, write_recipe

from corpusmill import load_model
from corpusmill.steps.order import run_until

RESULT = {"role": "tool", "content": "sun"}
ANSWERED = [user("weather in Rome"), says("", call("weather", city="Rome")), RESULT]
INPUTS = ["weather in Oslo", "wake me", {"messages": ANSWERED}, "hello"]


def export_of(folder, rows, **settings):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    recipe = write_recipe(folder, holdout=False, **settings)
    return run_until(job_of(recipe), "finetune")["finetune"].folder / "model"


def train_both(folder):
    chat_models.save_base(folder / "base", 256)
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    caller = export_of(
        folder,
        [{"messages": messages} for messages, tools in chat_models.conversations() if tools],
        task="causal-lm",
        data={"rows": {"train": "rows.jsonl", "tools": "tools.json"}},
        model=folder / "base",
        train={"steps": 150, "learning_rate": 0.01},
    )
    pair = {"prompt": "wake me", "chosen": [says("", call("timer", minutes=5))], "rejected": "No."}
    data = {"rows": {"train": "rows.jsonl"}}
    settings = {"task": "preference", "data": data, "model": caller, "train": {"steps": 2}}
    return {"tools": caller, "preference": export_of(folder, [pair], **settings)}


def main(name):
    archive = Path(__file__).absolute().with_name("samples") / f"{name}.tar.xz"
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        os.environ["CORPUSMILL_HOME"] = str(work / "home")
        for kind, export in train_both(work).items():
            kept = work / "kept" / kind
            shutil.copytree(export, kept / "model")
            content = {"inputs": INPUTS, "answers": load_model(kept / "model").predict(INPUTS)}
            (kept / "answers.json").write_text(json.dumps(content))
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(work / "kept", ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
