"""Writes an archive of what a nightly recipe stores, for later releases to open.

    python tests/promises/keep_retraining_sample.py retraining-N

It has a query's result, must-pass rows, an export that abstains and can start a warm run, gc's
record of a deleted row, and the plan of an erasure that has not finished.
"""

import json
import os
import random
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import workshop
from promises.keep_samples import BERT

from corpusmill import load_model, load_recipe
from corpusmill.flows.forgetting import Erasure
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.store import Store, users

INPUTS = ["my old dog", "a red plum", "my old was here", "the big is there"]


def write_project(folder):
    folder.mkdir(parents=True)
    workshop.write_csv(folder / "critical.csv", [("dog dog dog", "animal")])
    query = {"sql": "SELECT id, day, text, label FROM tickets", "url_env": "SAMPLE_DB"}
    return workshop.write_recipe(
        folder,
        name="nightly",
        task="text-classification",
        data={"tickets": {"train": query, "columns": {"id": "id"}}},
        holdout={"by_time": "day", "valid": 0.25, "test": 0.1},
        transforms=["lowercase"],
        tokenizer={"mode": "replace", "type": "word"},
        model={"config": BERT},
        train={"steps": 300, "learning_rate": 0.005},
        evaluate={"abstain": {"precision": 0.9}},
        promote={"must_pass": "critical.csv"},
    )


def set_rows(folder, rows):
    with closing(sqlite3.connect(folder / "tickets.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS tickets (id, day, text, label)")
        database.execute("DELETE FROM tickets")
        dated = [(n, f"2026-01-{1 + n // 15:02}", *row) for n, row in enumerate(rows)]
        database.executemany("INSERT INTO tickets VALUES (?, ?, ?, ?)", dated)


def keep(home, kept):
    recipe, rows = write_project(kept / "project"), workshop.labelled_rows(300)
    # Every fifth text lacks the word that tells its class, so that the model has to abstain.
    for at in range(1, len(rows), 5):
        rows[at] = " ".join(random.Random(at).sample(workshop.FILLERS, 4)), rows[at][1]
    for nights_rows in ([*rows, ("my deleted dog", "animal")], rows[:290], rows):
        set_rows(recipe.parent, nights_rows)
        run_until(workshop.job_of(recipe), "ingest")
    export = run_until(workshop.job_of(recipe), "evaluate")["finetune"]
    answers = load_model(export.folder / "model", probabilities=True).predict(INPUTS)
    expected = {"export": export.name, "inputs": INPUTS, "answers": answers}
    (kept / "facts.json").write_text(json.dumps(expected))

    store, users.GRACE_SECONDS = Store.from_environment(), -1
    collect_garbage(store)
    Erasure(load_recipe(recipe)).plan.save(store)
    shutil.copytree(home / "store", kept / "store", ignore=shutil.ignore_patterns("locks", "users"))
    for path in kept.glob("store/notes/*"):
        path.write_text(path.read_text().replace(str(kept), "/sample"))


if __name__ == "__main__":
    archive = Path(__file__).with_name("samples") / sys.argv[1]
    if archive.with_suffix(".tar.xz").exists():
        sys.exit(f"The sample {sys.argv[1]} exists already. Choose a new name.")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["CORPUSMILL_HOME"] = str(work / "home")
        os.environ["SAMPLE_DB"] = "sqlite:///tickets.db"
        keep(work / "home", work / "kept")
        shutil.make_archive(str(archive), "xztar", work / "kept", owner="root", group="root")
