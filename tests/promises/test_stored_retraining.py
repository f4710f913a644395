"""What a nightly recipe has stored still serves. The samples are never written again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from in_process import train_here
from promises.shapes import assert_holds
from trained_models import summary
from workshop import job_of

from corpusmill import load_model, load_recipe
from corpusmill.flows.forgetting import Erasure
from corpusmill.recipe.champion import Champion
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.store import Store

ARCHIVES = sorted(Path(__file__).with_name("samples").glob("retraining-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def sample(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.setenv("CORPUSMILL_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("SAMPLE_DB", "sqlite:///tickets.db")
    return tmp_path


@pytest.fixture
def expected(sample):
    return json.loads((sample / "facts.json").read_text())


@pytest.fixture
def export(expected):
    return Store.from_environment().open(expected["export"])


def test_the_export_gives_the_scores_and_abstentions_that_it_gave(export, expected):
    answers = load_model(export.folder / "model", probabilities=True).predict(expected["inputs"])
    assert_holds(answers, expected["answers"])
    assert {answer["abstain"] for answer in answers} == {True, False}


def test_a_warm_start_knows_the_rows_and_settings_of_the_export(sample, export, monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    with closing(sqlite3.connect(sample / "project/tickets.db")) as database, database:
        database.execute("UPDATE tickets SET text = 'dog cat dog cat' WHERE id = 0")
    job = job_of(sample / "project/recipe.yaml", "train.warm_start=champion", "train.steps=2")
    champion = Champion(version=1, digest=export.digest("model"), stored=export.name)
    trained = run_until(job.model_copy(update={"champion": champion}), "finetune")["finetune"]
    assert summary(trained.folder / "model")["new_rows"] == 1


def test_forget_knows_a_row_that_only_the_record_of_gc_has(sample):
    shutil.rmtree(sample / "store/erasures")
    assert Erasure(load_recipe(sample / "project/recipe.yaml")).plan.rows == 1


def test_forget_finishes_the_stored_plan(sample, export):
    recipe = load_recipe(sample / "project/recipe.yaml")
    erasure = Erasure(recipe)
    assert erasure.is_resumed
    erasure.carry_out()
    assert not Erasure(recipe).has_work and export.folder.is_dir()
