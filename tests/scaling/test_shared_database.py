"""MLFLOW_TRACKING_URI names PostgreSQL itself, so no server keeps the files of runs and models."""

import shutil

import boto3
import pytest
from in_process import train_here
from scaling.servers import postgres
from workshop import classifier_recipe, job_of

from corpusmill import InputError, load_model
from corpusmill.steps import finetune
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.register import register
from corpusmill.store import Store
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect, local_artifacts
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.fetching import fetch_model


@pytest.fixture(scope="module")
def database():
    with postgres("mlflow") as address:
        yield f"postgresql://{address}/mlflow"


@pytest.fixture(autouse=True)
def shared_database(own_mlflow, database, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)  # It keeps an earlier server's credentials.


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_a_model_is_kept_where_another_machine_finds_it(
    kind, request, new_worker, tiny_bert, tmp_path, monkeypatch, private_home
):
    if kind == "s3":
        request.getfixturevalue("prefix")
    else:
        monkeypatch.setenv("CORPUSMILL_STORE", str(tmp_path / "shared"))
        # The first release made this experiment, with a folder of one machine.
        connect().create_experiment(kind, (local_artifacts() / kind).as_uri())
        old = connect().create_run(connect().get_experiment_by_name(kind).experiment_id).info
    job = job_of(classifier_recipe(tmp_path, tiny_bert, name=kind))
    run = connect().create_run(experiment_id(kind)).info
    assert register(job, run_until(job, "evaluate"), run.run_id).promoted
    if kind == "folder":
        assert connect().get_run(old.run_id).info.artifact_uri == old.artifact_uri

    shutil.rmtree(private_home)
    collect_garbage(new_worker())
    # With an empty store, the files can come only from MLflow.
    monkeypatch.setenv("CORPUSMILL_STORE", str(tmp_path / "empty"))
    folder = fetch_model(f"{kind}@champion", Store.from_environment())
    assert load_model(folder).predict(["my old horse"])[0]["prediction"] == "animal"
    # PostgreSQL, unlike SQLite, enforces the length of descriptions and tags.
    for number in range(3):
        promote_by_hand(kind, 1, f"alias{number}", "*" * 400)


def test_a_run_is_refused_early_if_its_files_would_have_no_shared_place(tiny_bert, tmp_path):
    def planned(name):
        return plan(job_of(classifier_recipe(tmp_path, tiny_bert, name=name)))

    with pytest.raises(InputError, match="Set CORPUSMILL_STORE") as refused:
        planned("new")
    assert "mill:" not in str(refused.value) and not connect().get_experiment_by_name("new")
    connect().create_experiment("proxied", "mlflow-artifacts:/7")
    with pytest.raises(InputError, match="Name that server instead of its database"):
        planned("proxied")
    connect().create_experiment("chosen", chosen := (tmp_path / "mounted").as_uri())
    assert planned("chosen")
    assert connect().get_experiment(experiment_id("chosen")).artifact_location == chosen
