"""Retrying a flow run, and what stops a run before training, on a real Prefect and MLflow."""

import json
from pathlib import Path

import pytest
from flow_runs import FlowRun, Killed, kill
from formats.untrained import untrained_recipe
from mlflow_serving import free_port
from prefect import flow, get_client
from promises.shapes import assert_shape
from workshop import classifier_recipe, corpusmill, job_of, labelled_rows, write_csv

from corpusmill import InputError, load_recipe, tasks
from corpusmill.flows import train
from corpusmill.flows.mill import run_steps
from corpusmill.preprocessing.passes import PASSES
from corpusmill.steps import finetune
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import KINDS, cached_steps, run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.register import register
from corpusmill.store import Artifact, Store
from corpusmill.tasks.abandoned import close_abandoned
from corpusmill.tasks.execution import recording_steps
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.publisher import Publisher


def everything_of(run_id):
    run = connect().get_run(run_id)
    return run.to_dictionary(), Artifact.of(Path(run.info.artifact_uri.removeprefix("file://")))


def logged_models(project):
    return list(connect().search_logged_models([experiment_id(project.name)]))


def curve(run_id):
    points = connect().get_metric_history(run_id, "train_loss")
    return sorted((point.step, point.value) for point in points)


def stored_curve(outcome):
    points = json.loads(Path(outcome["model"]).with_name("training.json").read_text())["curve"]
    return [(p["step"], p["values"]["train_loss"]) for p in points if "train_loss" in p["values"]]


def test_no_retry_changes_a_registered_version_or_its_run(project):
    run = FlowRun(project)
    first = run.attempt()
    before = everything_of(first["mlflow_run_id"])

    write_csv(project.rows, labelled_rows(700))
    second = run.attempt()
    assert (first["version"], second["version"]) == (1, 2)
    assert everything_of(first["mlflow_run_id"]) == before
    assert second["mlflow_run_id"] in run.link()
    assert curve(second["mlflow_run_id"]) == stored_curve(second)

    kept = everything_of(second["mlflow_run_id"])
    again = run.attempt()
    assert (again["version"], again["mlflow_run_id"]) == (2, second["mlflow_run_id"])
    assert len(run.mlflow_runs()) == 2

    project.rows.write_text("text,label\n")
    with pytest.raises(InputError, match="no rows"):
        run.attempt()
    write_csv(project.rows, labelled_rows(700))
    other_settings = run.attempt("train.steps=2")
    assert other_settings["version"] == 3
    assert other_settings["mlflow_run_id"] in run.link()
    statuses = [each.info.status for each in run.mlflow_runs()]
    assert statuses == ["FINISHED", "FINISHED", "FAILED", "FINISHED"]
    assert everything_of(first["mlflow_run_id"]) == before
    assert everything_of(second["mlflow_run_id"]) == kept


def test_attempts_that_die_leave_whole_versions_and_unmixed_curves(project, monkeypatch):
    def dying_trainer(spec, on_curve):
        on_curve(2, {"train_loss": 99.0})
        kill()

    def killed_at(place, name, stand_in=kill):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(place, name, stand_in)
            patch.setattr(tasks.publish, "fn", lambda *_: None)  # A kill leaves no time for it.
            run.attempt()

    run = FlowRun(project)
    write_csv(project.rows, labelled_rows(650))
    killed_at(finetune, "train_in_child", dying_trainer)
    write_csv(project.rows, labelled_rows(600))
    killed_at(connect(), "create_model_version")
    (upload,) = logged_models(project)
    files = Path(upload.artifact_location.removeprefix("file://"))
    size = sum(file.stat().st_size for file in files.rglob("*") if file.is_file())
    for dry_run in (True, False):
        assert (files / "MLmodel").exists()
        freed = collect_garbage(Store.from_environment(), dry_run=dry_run).freed
        assert freed["unfinished uploads to MLflow"] == (1, size)
    assert (logged_models(project), list(files.iterdir())) == ([], [])

    killed_at(connect(), "finalize_logged_model")
    killed_at(connect(), "log_outputs")  # The version exists, and its model does not know yet.
    assert "unfinished uploads to MLflow" not in collect_garbage(Store.from_environment()).freed
    close_abandoned()
    (model,) = logged_models(project)
    assert json.loads(model.tags["mlflow.modelVersions"]) == [
        {"name": project.name, "version": "1"}
    ]
    assert run.mlflow_runs()[-1].info.run_name == "v1 killed"
    killed_at(connect(), "set_registered_model_alias")
    write_csv(project.rows, labelled_rows(700))
    last = run.attempt()

    version = connect().get_model_version(project.name, "1")
    assert "rows: 600" in str(version.description)
    lost, own, newest = run.mlflow_runs()
    assert (lost.info.status, curve(lost.info.run_id)) == ("KILLED", [(2, 99.0)])
    assert (own.info.run_id, own.data.metrics["accuracy"] > 0.9) == (version.run_id, True)
    assert (own.info.status, model.source_run_id) == ("KILLED", version.run_id)
    assert {
        metric.key: metric.value for metric in model.metrics
    }.items() <= own.data.metrics.items()
    assert "accuracy" in [metric.key for metric in model.metrics]
    assert (2, 99.0) not in curve(version.run_id)
    assert (last["version"], curve(newest.info.run_id)) == (2, stored_curve(last))


@flow
def own_flow(path: str, *overrides: str):
    job = tasks.resolve(load_recipe(path, overrides))
    data = tasks.transform(job, [tasks.ingest(job, name) for name in job.recipe.data])
    words = tasks.vocab(job, data)
    return tasks.finetune(job, data, words, tasks.tokenizer(job, data, words))


def test_a_name_of_another_task_is_refused_before_training_and_by_plan(project):
    train(project.recipe)
    other = ("task=masked-lm", "train.steps=1")
    refusal = f"{project.name}@champion is a model for text-classification"
    with pytest.raises(InputError, match=refusal):
        train(load_recipe(project.recipe, other))
    assert not project.trained
    with pytest.raises(InputError, match=refusal):
        own_flow(str(project.recipe), *other)
    assert not project.trained
    process = corpusmill("plan", project.recipe, "--set", other[0])
    assert (process.returncode, refusal in process.stderr) == (2, True)

    # As a version of the first release that never got its card.
    connect().delete_model_version_tag(project.name, "1", "corpusmill.task")
    connect().update_model_version(project.name, "1", "Ours")
    with pytest.raises(InputError, match=refusal):
        plan(job_of(project.recipe, *other))
    connect().delete_model_version_tag(project.name, "1", "corpusmill.digest")
    with pytest.raises(InputError, match="not registered by corpusmill"):
        plan(job_of(project.recipe))
    connect().delete_experiment(experiment_id(project.name))
    with pytest.raises(InputError, match="was deleted"):
        plan(job_of(project.recipe))


def test_plan_creates_no_database_and_does_without_a_server_that_is_down(
    tmp_path, tiny_bert, private_home, monkeypatch
):
    job = job_of(classifier_recipe(tmp_path, tiny_bert))
    for uri in ("", f"sqlite:///{private_home}/other.db", f"http://127.0.0.1:{free_port()}"):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert plan(job)[-1].step == "register"
    assert not list(private_home.rglob("*.db"))


def test_a_corpus_that_has_shrunk_stops_the_run_before_training(project, monkeypatch):
    train(project.recipe)
    write_csv(project.rows, labelled_rows(299))
    refusal = r"rows\.csv: The corpus things has 299 rows .* had 600 .*\n.*checks\.max_shrink"
    with pytest.raises(InputError, match=refusal):
        train(project.recipe)
    # The first release has the count only in the model card.
    connect().delete_model_version_tag(project.name, "1", "corpusmill.rows")
    with pytest.raises(InputError, match=refusal):
        own_flow(str(project.recipe))
    assert not project.trained

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        own_flow(str(project.recipe))
    assert len(project.trained) == 1
    job = job_of(project.recipe)
    outcome = register(job, run_until(job, "evaluate"), Publisher(job, "late", "late").run_id)
    assert (outcome.version, outcome.promoted) == (2, False)
    assert "has 299 rows" in outcome.reason

    own_flow(str(project.recipe), "checks.max_shrink=null")
    own_flow(str(project.recipe), "train=false", f"model={project.name}@champion")
    write_csv(project.rows, labelled_rows(300))
    own_flow(str(project.recipe), "train.steps=1")


@pytest.mark.parametrize("until", [*KINDS, None])
def test_the_flow_runs_the_steps_that_plan_and_finetune_run(project, until):
    steps = train(project.recipe, until=until)["steps"]
    job = job_of(project.recipe)
    expected = run_until(job, until or "register")
    listed = [step for step in steps if step["name"] not in ("evaluate base", "register")]
    assert [(step["name"], step["path"]) for step in listed] == [
        (name, str(artifact.folder)) for name, artifact in expected.items()
    ]
    kinds = list(dict.fromkeys(step["step"] for step in steps))
    # This recipe has no corpus pass and no formats. The next test's has a format.
    unused = ["reference", "export", *(each.kind for each in PASSES)]
    assert kinds == [k for k in KINDS[: KINDS.index(until or "register") + 1] if k not in unused]


def test_a_format_is_a_step_of_the_flow_and_is_reported_everywhere(project, tmp_path, tiny_t5):
    recipe = untrained_recipe(tmp_path, tiny_t5, name=project.name)
    outcome = train(recipe)
    assert_shape(outcome, "run")
    names = [step["name"] for step in outcome["steps"] if step["name"] != "evaluate base"]
    assert names == [*(step.name for step in cached_steps(job_of(recipe))), "register"]
    (record,) = outcome["exports"]
    assert record["shipped"] and outcome["version"] == 1
    logged = connect().get_run(outcome["mlflow_run_id"]).data
    assert logged.metrics["ctranslate2.chrf"] == record["metrics"]["chrf"]
    assert logged.tags["ctranslate2.shipped"] == "true"
    with get_client(sync_client=True) as client:
        (summary,) = [a.data for a in client.read_artifacts() if a.key == f"{project.name}-summary"]
    assert "| ctranslate2 | yes |" in summary


def test_no_task_before_register_needs_mlflow(project, monkeypatch):
    @flow
    def up_to_register():
        job = tasks.resolve(load_recipe(project.recipe))
        run_steps(job, "evaluate", None)
        # Everything is cached, so no deployment of this name is looked for.
        with recording_steps() as steps:
            run_steps(job, "evaluate", "no/deployment")
        return list(steps)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    assert up_to_register()[-2:] == ["finetune", "evaluate"]
