"""One registry with three versions of a ticket router, made without Prefect."""

import uuid
from types import SimpleNamespace

import pytest
from in_process import train_here
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.register import register
from corpusmill.steps.reports import evaluation_reports
from corpusmill.tracking.publisher import Publisher


def run_and_register(recipe):
    job = job_of(recipe)
    artifacts = run_until(job, "evaluate")
    publisher = Publisher(job, uuid.uuid4().hex, "a run", artifacts)
    register(job, artifacts, publisher.run_id)
    publisher.publish(artifacts, reports=evaluation_reports(job, artifacts))
    return artifacts


@pytest.fixture(scope="session")
def month(tmp_path_factory, tiny_bert):
    """Version 1 has no tools. Version 2 adds them, but learns that a cherry is an animal.
    Version 3 merges fruit and tools into `thing`."""
    folder = tmp_path_factory.mktemp("month")
    everything = labelled_rows(700)
    rows, fresh = everything[:500], everything[500:]
    weeks = [
        ([row for row in rows[:400] if row[1] != "tool"], {}),
        ([(text, "animal" if "cherry" in text else label) for text, label in rows], {}),
        (rows, {"labels": {"map": {"fruit": "thing", "tool": "thing", "spam": None}}}),
    ]
    runs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        patch.setattr(finetune, "train_in_child", train_here)
        for week, settings in weeks:
            numbered = [(f"T{number}", *row) for number, row in enumerate(week)]
            write_csv(folder / "tickets.csv", numbered, ("ticket", "message", "queue"))
            columns = {"id": "ticket", "text": "message", "label": "queue"}
            tickets = {"train": "tickets.csv", "columns": columns}
            recipe = write_recipe(
                folder,
                name="router",
                task="text-classification",
                data={"tickets": tickets},
                transforms=["lowercase"],
                model={"base": tiny_bert},
                train={"steps": 120, "learning_rate": 0.005},
                **settings,
            )
            runs.append(run_and_register(recipe))
    return SimpleNamespace(folder=folder, home=folder / "home", rows=rows, fresh=fresh, runs=runs)


@pytest.fixture
def router(month, private_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(month.home))
    return month
