"""Starting and stopping `corpusmill up`."""

import json
import signal
import socket

import httpx
import pytest
from local_stack import alive, listening_addresses, local_stack
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from workshop import corpusmill, wait_for

from corpusmill.utils.loopback import running_stack

# The last is the one that MLflow used to ship with.
WRONG_LOGINS = [None, ("admin", ""), ("admin", "password1234")]


def assert_refused(url, requests):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        for method, path, body in requests:
            for login in WRONG_LOGINS:
                answer = client.request(method, path, json=body, auth=login)
                assert answer.status_code == 401, (path, login, answer.text)


def assert_prefect_needs_the_password(stack, name):
    deployment = stack.prefect.deployment(name)["id"]
    requests = [
        ("POST", "/api/flow_runs/filter", {}),
        ("POST", "/api/deployments/filter", {}),
        ("POST", f"/api/deployments/{deployment}/create_flow_run", {}),
        ("GET", "/api/admin/settings", None),
    ]
    assert_refused(stack.prefect.url, requests)
    assert not stack.prefect.runs(name)

    def greet(path, token):
        url = stack.prefect.url.replace("http", "ws") + path
        with connect(url, subprotocols=["prefect"], proxy=None, open_timeout=60) as websocket:
            websocket.send(json.dumps({"type": "auth", "token": token}))
            return json.loads(websocket.recv(60))["type"]

    for path in ("/api/events/in", "/api/events/out", "/api/logs/out"):
        assert greet(path, f"{stack.user}:{stack.password}") == "auth_success"
        with pytest.raises(ConnectionClosed):
            greet(path, None)


def assert_mlflow_needs_the_password(stack, run_id):
    query = f'{{mlflowGetRun(input: {{runId: "{run_id}"}}) {{run {{info {{runId}}}}}}}}'
    reading = [
        ("POST", "/api/2.0/mlflow/experiments/search", {"max_results": 10}),
        ("GET", "/ajax-api/2.0/mlflow/registered-models/search", None),
        ("GET", f"/api/2.0/mlflow/artifacts/list?run_id={run_id}", None),
        ("POST", "/graphql", {"query": query}),
    ]
    others = [
        ("POST", "/api/2.0/mlflow/runs/create", {"experiment_id": "0"}),
        ("GET", f"/get-artifact?run_uuid={run_id}&path=recipe.yaml", None),
        ("GET", "/api/2.0/mlflow-artifacts/artifacts/recipe.yaml", None),
        ("GET", "/signup", None),
        ("POST", "/api/2.0/mlflow/users/create", {"username": "new", "password": "long enough!"}),
    ]
    assert_refused(stack.mlflow_url, reading + others)
    login = (stack.user, stack.password)
    with httpx.Client(base_url=stack.mlflow_url, auth=login, trust_env=False, timeout=60) as client:
        for method, path, body in reading:
            assert client.request(method, path, json=body).is_success, path
            # A browser would add the password to what another local site's page sends.
            foreign = {"Origin": "http://localhost:1"}
            assert client.request(method, path, json=body, headers=foreign).status_code == 403


def test_up_shows_earlier_runs_leaves_nothing_behind_and_goes_on_later(
    private_home, held_recipe, monkeypatch
):
    recipe = held_recipe("interrupted")
    held = recipe.with_name("held")
    earlier = json.loads(corpusmill("run", recipe, "--until", "ingest", "--json").stdout)
    with monkeypatch.context() as patch:
        # `up` reports lost runs itself, so the home's server must not get automations for that.
        patch.setenv("CORPUSMILL_WEBHOOK", "http://127.0.0.1:1/unused")
        assert corpusmill("deploy", recipe).returncode == 0

    with local_stack(private_home) as stack:
        assert not [a for a in stack.prefect.post("/automations/filter") if "report" in a["name"]]
        tags = stack.mlflow.get_run(earlier["mlflow_run_id"]).data.tags
        embedded = stack.prefect.fresh({"id": tags["prefect.flow_run_id"]})
        assert stack.prefect.tasks(embedded, "publish")["ingest things"] == "Completed"
        password = stack.corpusmill("password").stdout.strip()
        assert password == stack.password

        own_address = stack.prefect.url.replace("127.0.0.1", "localhost")
        stack.corpusmill("deploy", recipe, PREFECT_API_URL=f"{own_address}/api")
        assert_prefect_needs_the_password(stack, "interrupted")
        assert_mlflow_needs_the_password(stack, earlier["mlflow_run_id"])
        run = stack.prefect.start("interrupted")
        wait_for(held.exists, "training")
        family = stack.process.children(recursive=True)
        assert len(family) == 7  # Two servers, two workers, two flows and the trainer.
        assert listening_addresses([stack.process, *family]) == {"127.0.0.1"}
        assert not any(password in " ".join(process.cmdline()) for process in family)
        stack.process.send_signal(signal.SIGINT)
        assert stack.process.wait(120) == 0
        wait_for(lambda: not alive(family), "all processes to end", 5)
        assert running_stack() is None
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", stack.prefect.http.base_url.port)) != 0
        assert "go on at the next `corpusmill up`: 1." in (private_home / "up.err").read_text()
        assert password not in stack.process.stdout.read()

    files = [path for path in private_home.rglob("*") if path.is_file()]
    assert [file.name for file in files if password.encode() in file.read_bytes()] == ["login.json"]

    held.unlink()
    with local_stack(private_home) as stack:
        assert stack.password == password
        wait_for(held.exists, "training to go on")
        gpu_run = stack.prefect.runs("interrupted", "corpusmill-gpu")[-1]
        wait_for(lambda: "Resuming from" in stack.prefect.log(gpu_run), "the log", 60)
        wait_for(lambda: stack.prefect.fresh(run)["run_count"] == 2, "the run to go on")
        family = stack.process.children(recursive=True)
        stack.process.kill()
        wait_for(lambda: not alive(family), "all processes to die with `up`", 20)
        assert running_stack() is None


def test_up_refuses_to_hide_a_configured_server(monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")
    process = corpusmill("up")
    assert process.returncode == 2
    assert "PREFECT_API_URL names another server" in process.stderr
