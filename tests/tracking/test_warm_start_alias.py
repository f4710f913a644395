"""`train.warm_start` through a real registry: promotions, a rollback and an outage."""

import uuid

import yaml
from in_process import train_here
from mlflow_serving import free_port
from workshop import classifier_recipe, job_of, labelled_rows, write_csv

from corpusmill.steps import finetune
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.register import register
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect
from corpusmill.tracking.model_card import model_card, origin_digest
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.version import ERASED


def test_the_nights_of_one_model(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    rows = labelled_rows(220)
    # No model reaches the minimum, so only a promotion by hand moves the alias.
    settings = {"train": {"steps": 3, "warm_start": "champion"}, "promote": {"min": 2}}
    recipe = classifier_recipe(tmp_path, tiny_bert, **settings)

    def night(count):
        write_csv(tmp_path / "rows.csv", rows[:count])
        job = job_of(recipe)
        artifacts = run_until(job, "evaluate")
        publisher = Publisher(job, uuid.uuid4().hex, "a night", artifacts)
        register(job, artifacts, publisher.run_id)
        return job, artifacts, publisher

    def planned():
        return next(step for step in plan(job_of(recipe)) if step.step == "finetune")

    assert "cold start, because no version" in planned().reason
    night(200)
    promote_by_hand("trial", 1, "champion", None)
    assert planned().state == "cached"

    job, artifacts, publisher = night(220)
    publisher.publish(artifacts)
    recorded = yaml.safe_load(model_card(job, artifacts))["warm_start"]
    tags = connect().get_run(publisher.run_id).data.tags
    assert recorded["version"] == int(tags["training.warm_start_version"]) == 1
    assert 0 < recorded["new_rows"] == int(tags["training.new_rows"]) <= 20
    assert 0 < recorded["replayed_rows"] == int(tags["training.replayed_rows"])
    cold_job = job_of(recipe, "train.warm_start=null")
    assert origin_digest(job, artifacts) == origin_digest(cold_job, artifacts)

    assert planned().state == "cached"  # It was rejected.
    for version in (2, 1):
        promote_by_hand("trial", version, "champion", None)
        assert job_of(recipe).champion.version == version and planned().state == "cached"

    assert job_of(recipe, "train.warm_start=v2").champion.version == 2

    # The store still has this version's files, as after an erasure that was stopped.
    connect().set_model_version_tag("trial", "1", ERASED, "2026-01-01")
    assert job_of(recipe).champion is None

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    assert FinetuneStep(job_of(recipe)).key(artifacts).name == artifacts["finetune"].name
