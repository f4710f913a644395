"""Deployments on a real `corpusmill up`."""

import json
import shutil
import subprocess
import sys
from importlib.resources import files
from itertools import pairwise

import httpx
import pytest
from prefect.settings import temporary_settings
from workshop import TOPICS, classifier_recipe, labelled_rows, wait_for, write_csv

from corpusmill.flows import train
from corpusmill.utils.errors import RunError

DATA_STEPS = ["ingest things", "transform", "vocab", "tokenizer"]
MODEL_STEPS = ["finetune", "evaluate", "evaluate rival"]


def test_a_schedule_trains_on_the_gpu_pool_and_only_when_the_data_is_new(
    stack, webhook, tmp_path, tiny_bert
):
    from transformers import BertForSequenceClassification

    labeller = shutil.copytree(tiny_bert, tmp_path / "labeller")
    classes = dict(enumerate(TOPICS))
    BertForSequenceClassification.from_pretrained(tiny_bert, id2label=classes).save_pretrained(
        labeller
    )
    (tmp_path / "log.txt").write_text("dog\npear\n")
    log = {"train": "log.txt", "generate": {"model": "labeller", "role": "label"}}
    data = {"things": {"train": "rows*.csv"}, "log": log}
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
        generating, gpu_run = prefect.runs("nightly", "corpusmill-gpu")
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
    assert first["name"] == f"nightly on schedule · {first['state']['message']}"
    assert gpu_run["name"] == "nightly on schedule, GPU run"
    assert first["state"]["message"].endswith("version 1 is the champion")
    assert "unchanged" in second["state"]["message"]
    assert first["labels"]["prefect.worker.name"] == "cpu-worker"
    on_cpu = prefect.tasks(first, "publish")
    assert {on_cpu[name] for name in [*DATA_STEPS, "gpu pool", "register"]} == {"Completed"}
    assert not on_cpu.keys() & {*MODEL_STEPS, "generate log"}
    assert prefect.tasks(generating, "generate log") == {"generate log": "Completed"}
    assert gpu_run["work_pool_name"] == "corpusmill-gpu"
    assert gpu_run["labels"]["prefect.worker.name"] == "gpu-worker-0"
    assert prefect.tasks(gpu_run, "evaluate rival") == dict.fromkeys(MODEL_STEPS, "Completed")
    bars = [each for each in prefect.artifacts(gpu_run) if each["type"] == "progress"]
    assert [bar["data"] for bar in bars if "Training" in bar["description"]] == [100]

    again = prefect.tasks(second, "publish")
    assert {again[name] for name in [*DATA_STEPS, "gpu pool", *MODEL_STEPS]} == {"Cached"}
    assert again["gpu pool: generate"] == again["generate log"] == "Cached"

    _, _, retraining = prefect.runs("nightly", "corpusmill-gpu")
    assert prefect.tasks(retraining, "evaluate rival")["finetune"] == "Completed"
    assert versions() == 2
    ended = [run for run in started() if run["start_time"] <= last["start_time"]]
    assert all(one["end_time"] <= next_["start_time"] for one, next_ in pairwise(ended))

    (tracked,) = [
        run
        for run in stack.mlflow_runs("nightly")
        if run.data.tags["prefect.flow_run_id"] == first["id"]
    ]
    assert tracked.data.tags["state.finetune"] == "computed"
    assert tracked.data.tags["prefect.url"] == f"{prefect.url}/v2/runs/flow-run/{first['id']}"
    (link,) = [each for each in prefect.artifacts(first) if each["key"] == "nightly-summary"]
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
    elsewhere = {"CORPUSMILL_HOME": str(tmp_path / "home"), **stack.prefect_variables}
    elsewhere["CORPUSMILL_WEBHOOK"] = ""  # Or it would add the automations that call it.
    assert deployment["id"] in stack.corpusmill("deploy", recipe, **elsewhere).stdout
    assert everything() == before
    assert before["schedules"] == [({**schedule, "day_or": True}, False)]
    assert before["parameters"]["recipe"]["holdout"]["valid"] == 0.05
    assert prefect.get("/work_pools/corpusmill-gpu")["base_job_template"] == template

    prefect.post(f"/deployments/{deployment['id']}/pause_deployment")
    stack.corpusmill("deploy", recipe, "--set", "schedule={interval: 6h}")
    ((changed, active),) = everything()["schedules"]
    assert (changed["interval"], active) == (6 * 3600, False)
    assert prefect.deployment("twice")["paused"]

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
        env=stack.environment | stack.prefect_variables,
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
    assert run["name"].startswith("by-yaml by hand (")
    assert str(tmp_path / "absent.csv") in run["state"]["message"]
    assert "encountered an exception" not in run["state"]["message"]
    (message,) = wait_for(lambda: webhook.about("by-yaml"), "the webhook")
    assert message["event"] == "failed"
    assert "absent.csv" in message["reason"]

    form["task"] = "text-clasification"
    path = f"/deployments/{deployment['id']}/create_flow_run"
    run = stack.prefect.post(path, name="my first try", parameters={"recipe": form})
    run = stack.prefect.finished(run)
    assert run["name"] == "by-yaml by hand (my first try)"
    assert run["state"]["message"].startswith("The recipe has 1 error:")
    wait_for(lambda: "Finished in state Failed" in stack.prefect.log(run), "the log")
    for log in (stack.prefect.log(run), (stack.home / "logs/cpu-worker.log").read_text()):
        assert log.count("The recipe has 1 error:") == 1
        assert "InputError" not in log


@pytest.mark.parametrize("command", ["deploy", "run"])
def test_a_refusal_names_the_variable_to_set(stack, tmp_path, command):
    elsewhere = {"CORPUSMILL_HOME": str(tmp_path / "home"), **stack.prefect_variables}
    elsewhere["PREFECT_API_AUTH_STRING"] = "" if command == "deploy" else "admin:hunter2"
    process = stack.corpusmill(command, classifier_recipe(tmp_path), status=1, **elsewhere)
    assert process.stderr == (
        f"Error: Prefect at {stack.prefect.url}/api refused the request (HTTP 401). "
        "Set PREFECT_API_AUTH_STRING to that server's USER:PASSWORD.\n"
    )


def test_a_refusal_by_prefect_cloud_names_the_key(stack, tmp_path):
    api = f"{stack.prefect.url}/api"
    # The local server stands in for Cloud, which Prefect recognises by this setting.
    cloud = {"api.url": api, "cloud.api_url": api, "api.key": "pnu_hunter2"}
    with temporary_settings(cloud), pytest.raises(RunError, match="Set PREFECT_API_KEY") as raised:
        train(classifier_recipe(tmp_path))
    assert "hunter2" not in str(raised.value)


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
    with httpx.Client(auth=(stack.user, stack.password), trust_env=False) as http:
        assert http.post(url, headers=headers).status_code == 403
        assert http.post(url, headers={"Origin": stack.prefect.url}).is_success


def test_a_second_up_says_what_is_in_the_way(stack, tmp_path):
    assert f"at {stack.prefect.url}" in stack.corpusmill("up", status=1).stderr
    port = stack.mlflow_url.rpartition(":")[2]
    ports = ["--prefect-port", 0, "--mlflow-port", port]
    process = stack.corpusmill("up", *ports, status=1, CORPUSMILL_HOME=str(tmp_path))
    assert process.stderr == (
        f"Error: Cannot use port {port}: address already in use. "
        "Choose another with --mlflow-port.\n"
    )
