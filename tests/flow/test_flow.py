"""The real command, the real Prefect server and the real MLflow, on a tiny real model."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import mlflow
import pandas
import psutil
import pytest
import sentencepiece
import transformers
from promises.shapes import assert_shape
from workshop import classifier_recipe, corpusmill, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.evaluation.results import read_results
from corpusmill.flows import train
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.tracking.connection import connect, tracking_uri
from corpusmill.tracking.publisher import Publisher

SECRET_URL = "ftp://me:hunter2@host/"
FLAKY_PLUGIN = """
from pathlib import Path
from corpusmill.transforms import Transform

class FailsOnce(Transform):
    def apply(self, rows, context):
        marker = Path({marker!r})
        if not marker.exists():
            marker.touch()
            raise ConnectionError("the network drive went away")
        return rows
"""


def computed(outcome):
    return [step["name"] for step in outcome["steps"] if step["state"] == "computed"]


def path_of(outcome, name):
    return next(Path(step["path"]) for step in outcome["steps"] if step["name"] == name)


def last_task_runs(home):
    """(state, attempts) by task name, as Prefect's database has them after the process is gone."""
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        rows = database.execute(
            "select name, state_name, run_count from task_run where flow_run_id = "
            "(select id from flow_run order by created desc limit 1)"
        )
        return {name: (state, attempts) for name, state, attempts in rows}


def running(home):
    """The names of all that is running: Prefect's flow runs and task runs, and MLflow's runs."""
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        names = [
            name
            for table in ("flow_run", "task_run")
            for (name,) in database.execute(
                f"select name from {table} where state_type in ('RUNNING', 'PENDING')"
            )
        ]
    experiments = [each.experiment_id for each in connect().search_experiments()]
    runs = connect().search_runs(experiments, "attributes.status = 'RUNNING'")
    return names + [f"MLflow: {run.info.run_name}" for run in runs]


def causes(recipe, *overrides):
    steps = plan(job_of(recipe, *overrides))
    return {step.name: step.reason for step in steps[:-1] if step.state == "compute"}


def test_the_first_run_computes_all_learns_and_is_promoted(first_run):
    outcome = first_run.outcome
    assert_shape(outcome, "run")
    steps = ["ingest things", "transform", "vocab", "tokenizer", "finetune", "evaluate"]
    assert computed(outcome) == [*steps, "evaluate base", "register"]
    assert sum(outcome["rows"].values()) == 600
    assert outcome["metrics"]["accuracy"] > 0.9 > outcome["rival"]["metrics"]["accuracy"]
    assert (outcome["promoted"], outcome["version"]) == (True, 1)


def test_the_embedded_server_keeps_every_task_record_and_ends_quietly(first_run):
    names = ["resolve", "ingest things", "transform", "vocab", "tokenizer", "finetune", "evaluate"]
    names += ["evaluate rival", "register", "publish"]
    assert last_task_runs(first_run.home) == dict.fromkeys(names, ("Completed", 1))
    with closing(sqlite3.connect(first_run.home / "prefect" / "prefect.db")) as database:
        reports = dict(database.execute("select key, data from artifact"))
    assert "things" in reports["trial-data"]
    assert first_run.outcome["mlflow_run_id"] in reports["trial-summary"]
    assert "Traceback" not in first_run.stderr
    assert "Traceback" not in (first_run.home / "prefect" / "embedded.log").read_text()


def test_the_export_gives_the_scored_predictions_in_plain_transformers(first_run):
    results = read_results(path_of(first_run.outcome, "evaluate"))
    classify = transformers.pipeline("text-classification", str(first_run.folder / "export"))
    answers = classify([result.input["text"] for result in results])
    assert len(results) == first_run.outcome["rows"]["test"] > 10
    assert [answer["label"] for answer in answers] == [result.prediction for result in results]


def test_mlflow_has_the_run_and_a_model_that_takes_raw_text(first_run, rerun, monkeypatch):
    client, run_id = connect(), first_run.outcome["mlflow_run_id"]
    run = client.get_run(run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["train.learning_rate"] == "0.005"
    assert len(run.data.tags["digest.ingest things"]) == 64
    assert run.data.metrics["accuracy"] == first_run.outcome["metrics"]["accuracy"]
    assert run.data.metrics["floor.accuracy"] == first_run.outcome["floor"]["metrics"]["accuracy"]
    baseline = first_run.outcome["baseline"]
    assert run.data.metrics["baseline.accuracy"] == baseline["metrics"]["accuracy"] > 0.9
    assert run.data.metrics["rival.accuracy"] == first_run.outcome["rival"]["metrics"]["accuracy"]
    curve = sorted(client.get_metric_history(run_id, "train_loss"), key=lambda point: point.step)
    assert [point.step for point in curve] == list(range(2, 121, 2))
    assert curve[-1].value < curve[0].value / 2
    stored = {
        file.path for top in ("reports", "tokenizer") for file in client.list_artifacts(run_id, top)
    }
    assert {"reports/data.html", "reports/predictions.jsonl", "tokenizer/tokenizer.json"} <= stored
    assert "reports/evaluation.html" in stored

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    model = mlflow.pyfunc.load_model("models:/trial@champion")
    assert model.predict(["my old horse", "a red plum"]) == ["animal", "fruit"]
    assert model.predict(pandas.DataFrame({"text": ["the big saw"]})) == ["tool"]


def test_the_version_is_a_logged_model_with_its_scores_on_the_test_dataset(first_run, rerun):
    client, outcome = connect(), first_run.outcome
    run = client.get_run(outcome["mlflow_run_id"])
    assert run.info.run_name == f"v1 {outcome['metrics']['accuracy']:.3f} promoted (accuracy)"
    datasets = {each.dataset.name: each.dataset for each in run.inputs.dataset_inputs}
    rows = {name: json.loads(dataset.profile)["num_rows"] for name, dataset in datasets.items()}
    assert rows == {f"trial-{split}": count for split, count in outcome["rows"].items()}
    assert len({dataset.digest for dataset in datasets.values()}) == 3
    assert mlflow.data.get_source(datasets["trial-test"]).uri == str(first_run.folder / "rows.csv")

    (model,) = client.search_logged_models([run.info.experiment_id])
    assert [output.model_id for output in run.outputs.model_outputs] == [model.model_id]
    assert client.get_model_version("trial", "1").source == model.model_uri
    assert {metric.key: metric.value for metric in model.metrics} == outcome["metrics"]
    assert {metric.dataset_digest for metric in model.metrics} == {datasets["trial-test"].digest}
    assert len(client.get_metric_history(run.info.run_id, "accuracy")) == 1
    assert len(list((first_run.home / "mlflow").rglob("model.safetensors"))) == 1


def test_predict_fetches_the_champion_even_without_the_store(rerun, private_home):
    shutil.rmtree(private_home / "store")
    process = corpusmill("predict", "trial@champion", stdin="my old horse\r\na red plum\n")
    assert (process.stdout, process.stderr) == ("animal\nfruit\n", "")


def test_a_second_run_computes_nothing_and_never_imports_torch(rerun, first_run, private_home):
    moved = (rerun.parent / "rows.csv").rename(rerun.parent / "moved.csv")
    os.utime(moved, (0, 0))
    override = "data.things.train=moved.csv"
    assert causes(rerun, override) == {}
    process = corpusmill("run", rerun, "--set", override, "--json", python_flags=["-Ximporttime"])
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "prefect" in imported
    assert "torch" not in imported
    outcome = json.loads(process.stdout)
    assert computed(outcome) == ["register"]
    assert (outcome["version"], outcome["promoted"]) == (1, False)
    states = last_task_runs(private_home)
    assert {name for name, (state, _) in states.items() if state != "Cached"} == {
        "resolve",
        "register",
        "publish",
    }
    client = connect()
    assert len(client.search_model_versions("name = 'trial'")) == 1
    runs = [client.get_run(each["mlflow_run_id"]) for each in (first_run.outcome, outcome)]
    for name in ("accuracy", "train_loss", "valid_loss"):
        assert runs[0].data.metrics[name] == runs[1].data.metrics[name]
    assert runs[1].data.tags["mlflow.parentRunId"] == runs[0].info.run_id
    assert "unchanged" in runs[1].info.run_name
    (model,) = client.search_logged_models([runs[0].info.experiment_id])
    assert [each.model_id for each in runs[1].inputs.model_inputs] == [model.model_id]
    assert len(model.metrics) == len(outcome["metrics"])


def test_plan_imports_nothing_slow(rerun):
    process = corpusmill("plan", rerun, "--json", python_flags=["-Ximporttime"])
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "transformers", "prefect", "mlflow", "pandas", "sklearn"}
    states = [step["state"] for step in json.loads(process.stdout)["steps"]]
    assert states == ["cached"] * 6 + ["compute"]


def test_one_changed_byte_with_the_same_size_and_time_is_seen(rerun):
    rows = rerun.parent / "rows.csv"
    run_until(job_of(rerun), "ingest")  # So that the last run is of this copy of the file.
    status = rows.stat()
    rows.write_bytes(rows.read_bytes().replace(b"dog", b"hog", 1))
    os.utime(rows, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert causes(rerun) == {"ingest things": f"{rows} changed"}
    assert computed(train(rerun, until="transform")) == ["ingest things", "transform"]


def test_a_change_that_leaves_the_rows_alone_stops_there_and_damage_is_rebuilt(rerun):
    text = json.loads(rerun.read_text()) | {"transforms": ["filtertoolong"]}
    rerun.write_text(json.dumps(text))
    assert list(causes(rerun)) == ["transform"]
    outcome = train(rerun)
    assert computed(outcome) == ["transform", "register"]
    limit = "transforms=[{filtertoolong: {src_seq_length: 99}}]"
    assert causes(rerun, limit) == {
        "transform": "data.things.transforms.filtertoolong.src_seq_length went from 200 to 99"
    }

    os.truncate(path_of(outcome, "evaluate") / "predictions.jsonl", 10)
    assert causes(rerun) == {"evaluate": "in its stored result, predictions.jsonl is damaged"}
    shutil.rmtree(path_of(outcome, "vocab"))
    assert causes(rerun) == {"vocab": "its stored result is missing"}
    assert computed(train(rerun)) == ["vocab", "evaluate", "register"]


def test_a_changed_rate_reruns_only_finetune_and_a_worse_model_stays_out(rerun):
    override = "train.learning_rate=1e-7"
    assert causes(rerun, override) == {"finetune": "train.learning_rate went from 0.005 to 1e-07"}
    outcome = train(job_of(rerun, override).recipe)
    assert computed(outcome) == ["finetune", "evaluate", "register"]
    assert (outcome["version"], outcome["promoted"]) == (2, False)
    assert str(connect().get_model_version_by_alias("trial", "champion").version) == "1"
    run = connect().get_run(outcome["mlflow_run_id"])
    assert re.fullmatch(r"v2 0\.\d{3} rejected \(accuracy\)", run.info.run_name)
    changed = "data.things.train.path, train.learning_rate 0.005 → 1e-07"  # The files are copies.
    assert run.data.tags["changed"] == changed
    assert run.data.tags["mlflow.source.name"] == "path, learning_rate 0.005 → 1e-07"
    assert "mlflow.parentRunId" not in run.data.tags


def test_a_task_that_fails_once_is_retried_alone(rerun, private_home):
    marker = str(rerun.parent / "failed")
    (rerun.parent / "flaky.py").write_text(FLAKY_PLUGIN.format(marker=marker))
    write_csv(rerun.parent / "rows.csv", labelled_rows(300))
    process = corpusmill("run", rerun, "--until", "vocab", "--set", "transforms=[flaky:FailsOnce]")
    assert process.returncode == 0, process.stderr
    assert "transform failed and will be tried again: the network drive went away" in process.stderr
    assert "Traceback" not in process.stderr
    attempts = {name: count for name, (_, count) in last_task_runs(private_home).items()}
    assert attempts == {"resolve": 1, "ingest things": 1, "transform": 2, "vocab": 1, "publish": 1}


def test_a_bad_recipe_exits_2_before_any_work(rerun, private_home):
    shutil.rmtree(private_home / "prefect")
    process = corpusmill("run", rerun, "--set", "train.step=1", "--json")
    assert (process.returncode, process.stdout) == (2, "")
    assert "Did you mean 'steps'?" in process.stderr
    assert "Traceback" not in process.stderr
    assert not (private_home / "prefect").exists()


def test_misaligned_files_exit_2_without_a_retry(rerun, private_home, tmp_path):
    (tmp_path / "a.en").write_text("one\ntwo\nthree\n")
    (tmp_path / "a.de").write_text("eins\nzwei\n")
    data = {"pairs": {"train": {"source": "a.en", "target": "a.de"}}}
    process = corpusmill("run", write_recipe(tmp_path, task="seq2seq", data=data))
    assert process.returncode == 2
    assert "a.en" in process.stderr
    assert "a.de" in process.stderr
    assert "Traceback" not in process.stderr
    assert last_task_runs(private_home)["ingest pairs"] == ("Failed", 1)


def test_after_sigkill_the_same_command_resumes_to_the_same_weights(rerun, first_run, private_home):
    for kind in ("finetune", "weights"):
        shutil.rmtree(private_home / "store" / "artifacts" / kind)
    arguments = ["run", str(rerun), "--json", "--set", "train.checkpoint_seconds=0"]
    doomed = psutil.Popen(
        [sys.executable, "-P", "-m", "corpusmill.cli", *arguments], stdout=subprocess.DEVNULL
    )
    deadline = time.monotonic() + 300
    while not list(private_home.glob("store/checkpoints/*/step-*[1-9][0-9]")):
        assert doomed.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)
    children = doomed.children(recursive=True)
    doomed.kill()
    doomed.wait()
    _, alive = psutil.wait_procs(children, timeout=10)
    assert len(children) >= 2
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert causes(rerun) == {"finetune": "it was interrupted, and goes on from a checkpoint"}
    assert {"trial from the command line", "MLflow: trial from the command line"} <= set(
        running(private_home)
    )

    process = corpusmill(*arguments)
    assert running(private_home) == []
    _, killed, _ = connect().search_runs([connect().get_experiment_by_name("trial").experiment_id])
    assert (killed.info.status, killed.info.run_name) == ("KILLED", "killed")
    assert "Its process was killed" in killed.data.tags["mlflow.note.content"]
    assert "Resuming from the checkpoint at step" in process.stderr
    outcome = json.loads(process.stdout)
    assert computed(outcome) == ["finetune", "register"]
    weights = [Path(o["model"], "model.safetensors") for o in (first_run.outcome, outcome)]
    assert weights[0] != weights[1]
    assert weights[0].read_bytes() == weights[1].read_bytes()


def test_publishing_twice_changes_nothing_and_leaks_no_secret(rerun, first_run):
    from corpusmill.store import Artifact

    job = job_of(rerun, f"transforms=[{{prefix: {{src_prefix: '{SECRET_URL}'}}}}]")
    artifacts = {"finetune": Artifact.open(path_of(first_run.outcome, "finetune"))}
    run_ids = set()
    for _ in range(2):
        publisher = Publisher(job, "one-flow-run", "name")
        publisher.publish(artifacts)
        run_ids.add(publisher.run_id)
    (run_id,) = run_ids
    assert len(connect().get_metric_history(run_id, "train_loss")) == 60
    assert "ftp://host/" in connect().get_run(run_id).data.params["transforms"]


def test_a_recipe_without_a_model_gives_its_tokenizer(rerun, tmp_path):
    process = corpusmill("run", classifier_recipe(tmp_path), "--output", tmp_path / "out")
    assert "The run ended after the tokenizer step." in process.stdout, process.stderr
    ours = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "out" / "sentencepiece.model"))
    assert ours.tokenize("my old horse") == pieces.encode("my old horse", return_type=str)
    assert "horse\t" in (tmp_path / "out" / "source.vocab").read_text()


def test_predict_keeps_blank_lines_blank(first_run):
    process = corpusmill("predict", first_run.folder / "export", stdin="a red dog\n \nmy old saw\n")
    assert process.stdout == "animal\n\ntool\n"


def test_the_summary_names_the_version_and_the_alias_that_holds_it(rerun, tmp_path):
    assert "corpusmill predict trial@champion" in corpusmill("run", rerun).stdout
    beaten = corpusmill("run", rerun, "--set", "train.steps=1", "--output", tmp_path / "out").stdout
    assert "Version 2 is registered, but not promoted." in beaten
    assert "is version 2, which was not promoted. `corpusmill export trial@champion " in beaten
    assert "# trial, version 2" in (tmp_path / "out" / "README.md").read_text()
    assert "predict trial@champion" not in beaten
    assert re.search(r"trivial +baseline +champion +new +95% interval", beaten)
    assert re.search(r"accuracy( +\d\.\d{3}){5} to \d\.\d{3}", beaten)


def test_data_in_place_of_a_recipe_points_to_init(rerun):
    process = corpusmill("run", rerun.with_name("rows.csv"))
    assert (process.returncode, "`corpusmill init " in process.stderr) == (2, True)


def test_output_never_overwrites_a_users_folder(rerun, tmp_path):
    process = corpusmill("run", rerun, "--output", tmp_path)
    assert process.returncode == 2
    assert "holds files that corpusmill did not write" in process.stderr


@pytest.mark.parametrize(
    ("model", "expected"), [("trial@champ", "Did you mean 'champion'"), ("nowhere", "no folder")]
)
def test_predict_names_a_missing_model(rerun, model, expected):
    process = corpusmill("predict", model, stdin="")
    assert process.returncode == 2
    assert expected in process.stderr


def test_a_failed_check_still_publishes_its_report_and_prefect_gets_no_secret(rerun, private_home):
    transforms = [{"filtertoolong": {"src_seq_length": 3}}, {"suffix": {"src_suffix": SECRET_URL}}]
    with pytest.raises(InputError, match=r"checks\.max_dropped"):
        train(job_of(rerun, f"transforms={json.dumps(transforms)}").recipe)
    client = connect()
    run = client.search_runs([client.get_experiment_by_name("trial").experiment_id])[0]
    assert (run.info.status, "checks.max_dropped" in run.data.tags["cause"]) == ("FAILED", True)
    assert "hunter2" not in str(run.to_dictionary())
    assert [file.path for file in client.list_artifacts(run.info.run_id, "reports")] == [
        "reports/data.html"
    ]
    with closing(sqlite3.connect(private_home / "prefect" / "prefect.db")) as database:
        parameters = str(database.execute("select parameters from flow_run").fetchall())
    assert "ftp://host/" in parameters
    assert "hunter2" not in parameters


def test_train_prints_its_own_warnings_and_none_of_prefects_lines(rerun, tmp_path):
    write_csv(tmp_path / "copies.csv", labelled_rows(100) + [("", "tool")] * 5)
    data = {"rows": {"train": str(tmp_path / "copies.csv")}}
    recipe = {"name": "quiet", "task": "text-classification", "data": data}
    program = f"from corpusmill.flows import train; train({recipe!r})"
    ran = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    assert ran.returncode == 0 and "Warning: " in ran.stderr, ran.stderr
    assert "INFO" not in ran.stderr and "Task run" not in ran.stderr, ran.stderr
