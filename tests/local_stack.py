"""Driving a real `corpusmill up`, or any other Prefect server, from tests."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
from mlflow import MlflowClient
from workshop import wait_for

FINAL = {"COMPLETED", "FAILED", "CANCELLED"}


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def kill_with_children(process):
    doomed = [process, *process.children(recursive=True)] if alive([process]) else []
    for each in doomed:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
    wait_for(lambda: not alive(doomed), "killed processes to end")


def listening_addresses(processes):
    """The IP addresses on which any of the processes accepts connections."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {
                each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"
            }
    return found


class Prefect:
    """A server's REST API. Runs and deployments are plain dicts."""

    def __init__(self, url, auth=None):
        self.url = url
        self.http = httpx.Client(base_url=f"{url}/api", auth=auth, trust_env=False, timeout=60)

    def get(self, path):
        return self.call("GET", path)

    def post(self, path, **body):
        return self.call("POST", path, body)

    def call(self, method, path, body=None):
        def answered():
            response = self.http.request(method, path, json=body)
            # The server says 503 while SQLite is busy, and its own client tries again too.
            return response if response.status_code != 503 else None

        response = wait_for(answered, path, 120)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def deployment(self, name, flow="corpusmill"):
        suffix = "-gpu" if flow == "corpusmill-gpu" else ""
        return self.get(f"/deployments/name/{flow}/{name}{suffix}")

    def start(self, name, **parameters):
        path = f"/deployments/{self.deployment(name)['id']}/create_flow_run"
        return self.post(path, parameters=parameters)

    def runs(self, name, flow="corpusmill"):
        """Oldest first. `flow="corpusmill-gpu"` gives the recipe's GPU runs."""
        ours = {"id": {"any_": [self.deployment(name, flow)["id"]]}}
        return self.post("/flow_runs/filter", deployments=ours, sort="EXPECTED_START_TIME_ASC")

    def fresh(self, run):
        return self.get(f"/flow_runs/{run['id']}")

    def finished(self, run):
        wait_for(lambda: self.fresh(run)["state_type"] in FINAL, f"the end of {run['name']}", 600)
        return self.fresh(run)

    def completed(self, run):
        run = self.finished(run)
        assert run["state_name"] == "Completed", f"{run['state']['message']}\n{self.log(run)}"
        return run

    def history(self, run):
        return [state["name"] for state in self.get(f"/flow_run_states/?flow_run_id={run['id']}")]

    def tasks(self, run, last):
        """State names by task, once the server has recorded the end of the task `last`."""

        def recorded():
            ours = {"id": {"any_": [run["id"]]}}
            found = self.post("/task_runs/filter", flow_runs=ours, sort="EXPECTED_START_TIME_ASC")
            states = {task["name"]: task["state_name"] for task in found}
            return states if states.get(last) in ("Completed", "Cached") else None

        return wait_for(recorded, f"the record of {last}", 60)

    def log(self, run):
        lines = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        return "\n".join(line["message"] for line in lines)

    def artifacts(self, run):
        return self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})


class Stack:
    def __init__(self, process, home, environment):
        self.process, self.home, self.environment = process, home, environment
        lines = [process.stdout.readline() for _ in range(2)]
        assert all(lines), (home / "up.err").read_text()
        prefect_url, self.mlflow_url = (line.split()[1] for line in lines)
        login = json.loads((home / "login.json").read_text())
        self.user, self.password = login["user"], login["password"]
        self.prefect = Prefect(prefect_url, (self.user, self.password))
        with_login = self.mlflow_url.replace("://", f"://{self.user}:{self.password}@")
        self.mlflow = MlflowClient(with_login, with_login)
        # What Prefect's own commands need, and ours when they have another home.
        self.prefect_variables = {
            "PREFECT_API_URL": f"{prefect_url}/api",
            "PREFECT_API_AUTH_STRING": f"{self.user}:{self.password}",
        }

    def corpusmill(self, *arguments, status=0, **environment):
        process = subprocess.run(
            [sys.executable, "-P", "-m", "corpusmill.cli", *map(str, arguments)],
            env=self.environment | environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert process.returncode == status, process.stderr
        return process

    def mlflow_runs(self, name):
        return self.mlflow.search_runs([self.mlflow.get_experiment_by_name(name).experiment_id])

    def processes(self, word):
        """Those under `up` that have `word` on their command line."""
        found = []
        for process in alive(self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (word in process.cmdline())
        return found


@contextmanager
def local_stack(home: Path, **variables):
    """`corpusmill up` on free ports. `variables` add to the environment of all its processes."""
    home.mkdir(exist_ok=True)
    environment = (
        os.environ | {"CORPUSMILL_HOME": str(home), "CUDA_VISIBLE_DEVICES": ""} | variables
    )
    ports = ["--prefect-port", "0", "--mlflow-port", "0"]
    with (home / "up.err").open("w") as errors:
        process = psutil.Popen(
            [sys.executable, "-P", "-m", "corpusmill.cli", "up", *ports],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
    try:
        yield Stack(process, home, environment)
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait(120)
        process.stdout.close()
