"""Deployments on a real `corpusmill up`."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from itertools import pairwise

import httpx
import pytest
from workshop import classifier_recipe, labelled_rows, wait_for, write_csv

DATA_STEPS = ["ingest things", "transform", "vocab", "tokenizer"]
MODEL_STEPS = ["finetune", "evaluate", "evaluate rival"]


def test_a_schedule_trains_on_the_gpu_pool_and_only_when_the_data_is_new(
    stack, webhook, tmp_path, tiny_bert
):
    data = {"things": {"train": "rows*.csv"}}
    recipe = classifier_recipe(tmp_path, tiny_bert, name="nightly", data=data, schedule="40s")
    prefect = stack.prefect
    stack.corpusmill("deploy", recipe)

    def started():
        runs = [run for run in prefect.runs("nightly") if run["start_time"]]
        return sorted(runs, key=lambda run: run["start_time"])

    def nth_run(number):
        wait_for(lambda: started()[number:], "the schedule to fire")
        return prefect.completed(started()[number])

    def versions():
        return len(stack.mlflow.search_model_versions("name = 'nightly'"))

    try:
        first = nth_run(0)
        second = nth_run(1)
        (gpu_run,) = prefect.runs("nightly", "corpusmill-gpu")
        assert versions() == 1

        write_csv(tmp_path / "new", labelled_rows(200, seed=1)).rename(tmp_path / "rows-2.csv")
        # One that had begun when the file came may have listed the files before it.
        last = nth_run(len(started()))
    finally:
        prefect.post(f"/deployments/{prefect.deployment('nightly')['id']}/pause_deployment")
        for run in prefect.runs("nightly"):
            if run["state_type"] == "SCHEDULED":
                prefect.call("DELETE", f"/flow_runs/{run['id']}")

    assert first["auto_scheduled"]
    assert first["labels"]["prefect.worker.name"] == "cpu-worker"
    on_cpu = prefect.tasks(first, "publish")
    assert {on_cpu[name] for name in [*DATA_STEPS, "gpu pool", "register"]} == {"Completed"}
    assert not on_cpu.keys() & MODEL_STEPS
    assert gpu_run["work_pool_name"] == "corpusmill-gpu"
    assert gpu_run["labels"]["prefect.worker.name"] == "gpu-worker-0"
    assert prefect.tasks(gpu_run, "evaluate rival") == dict.fromkeys(MODEL_STEPS, "Completed")
    bars = [each for each in prefect.artifacts(gpu_run) if each["type"] == "progress"]
    assert [bar["data"] for bar in bars if "Training" in bar["description"]] == [100]

    again = prefect.tasks(second, "publish")
    assert {again[name] for name in [*DATA_STEPS, "gpu pool", *MODEL_STEPS]} == {"Cached"}

    _, retraining = prefect.runs("nightly", "corpusmill-gpu")
    assert prefect.tasks(retraining, "evaluate rival")["finetune"] == "Completed"
    assert versions() == 2
    ended = [run for run in started() if run["start_time"] <= last["start_time"]]
    assert all(one["end_time"] <= next_["start_time"] for one, next_ in pairwise(ended))

    tracked = next(r for r in stack.mlflow_runs("nightly") if r.info.run_name == first["name"])
    assert tracked.data.tags["state.finetune"] == "computed"
    assert tracked.data.tags["prefect.url"] == f"{prefect.url}/runs/flow-run/{first['id']}"
    (link,) = [each for each in prefect.artifacts(first) if each["key"] == "nightly-mlflow"]
    page = f"{stack.mlflow_url}/#/experiments/{tracked.info.experiment_id}/runs/"
    assert page + tracked.info.run_id in link["description"]

    message = webhook.about("nightly")[0]
    assert (message["event"], message["version"]) == ("promoted", 1)
    assert message["mlflow_run_id"] == tracked.info.run_id
    assert "The webhook failed: 500" in prefect.log(first)
    assert "hunter2" not in prefect.log(first) + (stack.home / "logs/cpu-worker.log").read_text()


def test_deploying_again_changes_nothing_and_keeps_an_edited_pool(stack, tmp_path):
    prefect = stack.prefect
    schedule = {"cron": "0 3 1 1 *", "timezone": "Asia/Dhaka"}
    recipe = classifier_recipe(tmp_path, name="twice", schedule=schedule)
    template = prefect.get("/work_pools/corpusmill-gpu")["base_job_template"]
    template["variables"]["properties"]["env"]["default"] = {"EDITED": "yes"}
    prefect.call("PATCH", "/work_pools/corpusmill-gpu", {"base_job_template": template})

    def everything():
        deployment = prefect.deployment("twice")
        return {
            "deployments": sorted(each["id"] for each in prefect.post("/deployments/filter")),
            "automations": prefect.post("/automations/filter"),
            "parameters": deployment["parameters"],
            "schedules": [(each["schedule"], each["active"]) for each in deployment["schedules"]],
        }

    assert "at `0 3 1 1 *` (Asia/Dhaka)" in stack.corpusmill("deploy", recipe).stdout
    deployment = prefect.deployment("twice")
    paused = f"/deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    prefect.call("PATCH", paused, {"active": False})
    before = everything()
    # As to any existing server: from another home, by its address alone.
    elsewhere = {"CORPUSMILL_HOME": str(tmp_path / "home"), "PREFECT_API_URL": f"{prefect.url}/api"}
    assert deployment["id"] in stack.corpusmill("deploy", recipe, **elsewhere).stdout
    assert everything() == before
    assert before["schedules"] == [({**schedule, "day_or": True}, False)]
    assert before["parameters"]["recipe"]["holdout"]["valid"] == 0.05
    assert prefect.get("/work_pools/corpusmill-gpu")["base_job_template"] == template

    stack.corpusmill("deploy", recipe, "--set", "schedule=null")
    assert everything()["schedules"] == []


def test_a_url_with_a_password_is_not_deployed(stack, tmp_path):
    data = {"things": {"train": "ftp://me:hunter2@127.0.0.1/rows.csv"}}
    recipe = classifier_recipe(tmp_path, name="secret", data=data)
    process = stack.corpusmill("deploy", recipe, status=2)
    assert "data.things.train.path.0: A URL with a user, a password" in process.stderr
    assert "hunter2" not in process.stderr + json.dumps(stack.prefect.post("/deployments/filter"))


def test_prefect_deploy_works_and_an_error_in_the_form_is_named(stack, webhook, tmp_path):
    classifier_recipe(tmp_path, name="by-yaml")
    shutil.copy(str(files("corpusmill.deployments") / "prefect.yaml"), tmp_path)
    process = subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
        cwd=tmp_path,
        env=stack.environment | {"PREFECT_API_URL": f"{stack.prefect.url}/api"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    deployment = stack.prefect.deployment("by-yaml")
    stack.prefect.post(f"/deployments/{deployment['id']}/pause_deployment")
    assert deployment["global_concurrency_limit"]["limit"] == 1
    assert deployment["parameters"]["gpu_deployment"] == "corpusmill-gpu/by-yaml-gpu"
    assert stack.prefect.deployment("by-yaml", "corpusmill-gpu")

    form = deployment["parameters"]["recipe"]
    form["data"]["things"]["train"]["path"] = ["absent.csv"]
    run = stack.prefect.finished(stack.prefect.start("by-yaml", recipe=form))
    assert run["state_name"] == "Failed"
    assert str(tmp_path / "absent.csv") in run["state"]["message"]
    (message,) = wait_for(lambda: webhook.about("by-yaml"), "the webhook")
    assert message["event"] == "failed"
    assert "absent.csv" in message["reason"]


def test_run_uses_the_stack(stack, tmp_path):
    recipe = classifier_recipe(tmp_path, name="by-hand")
    process = stack.corpusmill("run", recipe, "--until", "transform")
    (tracked,) = stack.mlflow_runs("by-hand")
    assert tracked.data.tags["prefect.url"].startswith(stack.prefect.url)
    run = stack.prefect.fresh({"id": tracked.data.tags["prefect.flow_run_id"]})
    assert run["state_name"] == "Completed"
    assert f"{stack.mlflow_url}/#/experiments/" in process.stdout
    assert "View run" not in process.stdout
    assert not (stack.home / "prefect" / "embedded.log").exists()
    # A plain folder, so that the run can be read when the stack is down.
    assert tracked.info.artifact_uri.startswith(stack.home.as_uri())


@pytest.mark.parametrize(
    "headers", [{"Origin": "https://example.org"}, {"Origin": "null"}, {"Host": "example.org"}]
)
def test_other_pages_cannot_call_prefect(stack, headers):
    url = f"{stack.prefect.url}/api/flow_runs/count"
    assert httpx.post(url, headers=headers, trust_env=False).status_code == 403
    assert httpx.post(url, headers={"Origin": stack.prefect.url}, trust_env=False).is_success


def test_a_second_up_says_what_is_in_the_way(stack, tmp_path):
    assert f"at {stack.prefect.url}" in stack.corpusmill("up", status=1).stderr
    port = stack.mlflow_url.rpartition(":")[2]
    ports = ["--prefect-port", 0, "--mlflow-port", port]
    process = stack.corpusmill("up", *ports, status=1, CORPUSMILL_HOME=str(tmp_path))
    assert process.stderr == (
        f"Error: Cannot use port {port}: address already in use. "
        "Choose another with --mlflow-port.\n"
    )
