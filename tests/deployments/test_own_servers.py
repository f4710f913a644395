"""Prefect, MLflow and workers as their own commands start them, with passwords and without `up`."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import httpx
import psutil
import pytest
from local_stack import Prefect, alive, kill_with_children
from mlflow_serving import free_port, mlflow_serving
from webhook_receiver import webhook_receiver
from workshop import classifier_recipe, corpusmill, job_of, wait_for

from corpusmill import InputError
from corpusmill.deployments.pools import CPU_POOL, GPU_POOL
from corpusmill.steps.plan import plan
from corpusmill.steps.register import rival_step
from corpusmill.tracking.by_hand import promote_by_hand, unpin
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import check_experiment, experiment_id
from corpusmill.utils.environment import silence_telemetry

PASSWORD = secrets.token_hex(16)
MLFLOW_USERS = """\
[mlflow]
database_uri = sqlite:///users.db
default_permission = READ
auth_cache_ttl_seconds = 3600
"""


def start(stack, folder, *command, **variables):
    """A Prefect command, with homes of its own as if on another machine."""
    folder.mkdir()
    homes = {"CORPUSMILL_HOME": str(folder), "PREFECT_HOME": str(folder / "prefect")}
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            [sys.executable, "-P", "-m", "prefect", *map(str, command)],
            env=os.environ | homes | variables,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    stack.callback(kill_with_children, process)
    return process


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    silence_telemetry()
    folder, port = tmp_path_factory.mktemp("servers"), free_port()
    url = f"http://127.0.0.1:{port}"
    (folder / "users.ini").write_text(MLFLOW_USERS)
    with ExitStack() as stack:
        command = ["server", "start", "--no-ui", "--host", "127.0.0.1", "--port", port]
        variables = {"PREFECT_SERVER_API_AUTH_STRING": f"admin:{PASSWORD}"}
        server = start(
            stack, folder / "prefect", *command, PREFECT_API_URL=f"{url}/api", **variables
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_AUTH_CONFIG_PATH", str(folder / "users.ini"))
            patch.setenv("MLFLOW_AUTH_ADMIN_USERNAME", "admin")
            patch.setenv("MLFLOW_AUTH_ADMIN_PASSWORD", PASSWORD)
            patch.setenv("MLFLOW_FLASK_SERVER_SECRET_KEY", secrets.token_hex(16))
            command = [
                "server",
                "--app-name",
                "basic-auth",
                "--backend-store-uri",
                "sqlite:///runs.db",
            ]
            mlflow = stack.enter_context(mlflow_serving(*command, port=free_port(), folder=folder))

        def prefect_answers():
            assert alive([server]), (folder / "prefect" / "log").read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/api/health", trust_env=False).is_success

        wait_for(prefect_answers, "Prefect")
        yield SimpleNamespace(
            prefect=Prefect(url, ("admin", PASSWORD)), mlflow=mlflow, folder=folder
        )


@pytest.fixture(autouse=True)
def logged_in(own_mlflow, servers, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", servers.mlflow)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)


def test_a_deployment_trains_a_champion_that_another_machine_can_use(
    servers, tiny_bert, tmp_path, monkeypatch
):
    monkeypatch.setenv("PREFECT_API_URL", f"{servers.prefect.url}/api")
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", f"admin:{PASSWORD}")
    deployed = corpusmill("deploy", classifier_recipe(tmp_path, tiny_bert))
    assert deployed.returncode == 0, deployed.stderr
    run = servers.prefect.start("trial")
    with ExitStack() as stack:
        for pool in (CPU_POOL, GPU_POOL):
            start(
                stack,
                tmp_path / pool,
                *("worker", "start", "--pool", pool, "--install-policy", "never"),
                CORPUSMILL_STORE=str(tmp_path / "store"),
                PREFECT_WORKER_QUERY_SECONDS="2",
                PREFECT_WORKER_HEARTBEAT_SECONDS="3",
                CUDA_VISIBLE_DEVICES="",
            )
        run = servers.prefect.completed(run)
    assert "version 1 is the champion" in run["state"]["message"]

    champion = connect().get_model_version_by_alias("trial", "champion")
    tracked = connect().get_run(champion.run_id)
    assert (tracked.info.status, tracked.data.tags["prefect.flow_run_id"]) == (
        "FINISHED",
        run["id"],
    )
    assert list(servers.folder.glob("mlartifacts/**/model.safetensors"))
    summaries = json.dumps(servers.prefect.artifacts(run))
    assert f"{servers.mlflow}/#/experiments/" in summaries
    assert PASSWORD not in summaries + servers.prefect.log(run) + str(tracked)

    # This home has no store, so the model comes through the server.
    process = corpusmill("predict", "trial@champion", "--json", stdin="my old horse\n")
    assert json.loads(process.stdout)["prediction"] == "animal", process.stderr


def test_a_refusal_by_mlflow_names_the_variables_and_is_no_outage(
    servers, tiny_bert, tmp_path, monkeypatch
):
    reader = {"username": "reader", "password": secrets.token_hex(16)}
    users = f"{servers.mlflow}/api/2.0/mlflow/users/create"
    httpx.post(users, json=reader, auth=("admin", PASSWORD), trust_env=False).raise_for_status()
    connect().create_registered_model("guarded")
    connect().set_registered_model_tag("guarded", "corpusmill.alias.champion", '{"pinned": true}')
    job = job_of(classifier_recipe(tmp_path, tiny_bert, name="guarded"))

    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "a wrong one")
    for call in (plan, rival_step, lambda _: promote_by_hand("guarded", 1, "champion", None)):
        with pytest.raises(InputError, match=r"needs a valid login\. Set MLFLOW_TRACKING_USERNAME"):
            call(job)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", reader["username"])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", reader["password"])
    with pytest.raises(InputError, match=r"denies permission\. Set MLFLOW_TRACKING_USERNAME"):
        unpin("guarded", "champion", None)


def test_a_registry_server_that_would_refuse_the_files_is_found_out_early(
    servers, tmp_path, monkeypatch
):
    experiment_id("same")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", servers.mlflow.replace("127.0.0.1", "localhost"))
    check_experiment("same")
    # A copy, because a new database takes seconds to create.
    runs = shutil.copy(servers.folder / "runs.db", tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{runs}")
    monkeypatch.setenv("CORPUSMILL_STORE", str(tmp_path / "store"))
    experiment_id("apart")
    with pytest.raises(InputError, match="does not have this experiment's runs"):
        check_experiment("apart")


def test_the_server_reports_a_lost_run_and_a_pool_without_a_worker(servers, tmp_path, monkeypatch):
    prefect = servers.prefect
    monkeypatch.setenv("PREFECT_API_URL", f"{prefect.url}/api")
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", f"admin:{PASSWORD}")
    with webhook_receiver() as webhook:
        monkeypatch.setenv("CORPUSMILL_WEBHOOK", webhook.url)
        deployed = corpusmill("deploy", classifier_recipe(tmp_path, name="lost"))
        assert deployed.returncode == 0, deployed.stderr
        assert "hunter2" not in json.dumps(prefect.post("/automations/filter"))

        def lose_a_gpu_run():
            """Repeated, because a new automation takes effect only after some seconds."""
            path = f"/deployments/{prefect.deployment('lost', 'corpusmill-gpu')['id']}"
            run = prefect.post(
                f"{path}/create_flow_run", state={"type": "PENDING"}, enforce_parameter_schema=False
            )
            crashed = {"type": "CRASHED", "message": "Its heartbeats stopped."}
            prefect.post(f"/flow_runs/{run['id']}/set_state", state=crashed)
            return webhook.about("lost")

        message = wait_for(lose_a_gpu_run, "the lost run", 120)[0]
        assert message["prefect_url"].startswith(f"{prefect.url}/runs/flow-run/")
        assert message["text"] == f"lost: The GPU run crashed. {message['prefect_url']}"
        assert (message["event"], message["reason"]) == ("crashed", "Its heartbeats stopped.")

        # One heartbeat, and no other. The workers of an earlier test have vanished too.
        worker = {"name": "vanishing", "heartbeat_interval_seconds": 1}
        prefect.post(f"/work_pools/{GPU_POOL}/workers/heartbeat", **worker)
        expected = ("no_worker", f"corpusmill: The pool {GPU_POOL} has no worker.")
        wait_for(
            lambda: expected in [(each["event"], each["text"]) for each in webhook.about(None)],
            "the pool",
            180,
        )
