"""MLflow going away, a full disk and a twin run, each for real, under the real command."""

import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from mlflow_serving import free_port, mlflow_serving
from workshop import classifier_recipe, corpusmill

from corpusmill.tracking.connection import connect, tracking_uri

RUN = [sys.executable, "-P", "-m", "corpusmill.cli", "run"]


@contextmanager
def running(*command, log):
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=file, text=True)
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 600
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)


def computed(outcome):
    return [step["name"] for step in outcome["steps"] if step["state"] == "computed"]


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs of 32 MB. It is in a mount namespace of its own, so no crash can leave it behind."""
    (folder := tmp_path / "disk").mkdir()
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("needs Linux's unshare and nsenter, to mount a small disk")
    script = 'mount -t tmpfs -o size=32m none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine does not allow mounting a tmpfs")
        from_outside = Path(f"/proc/{holder.pid}/root{folder}")

        def leave_free(size):
            (from_outside / "filler").write_bytes(b"")
            room = shutil.disk_usage(from_outside).free
            (from_outside / "filler").write_bytes(bytes(max(0, room - size)))

        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield SimpleNamespace(folder=folder, seen=from_outside, enter=enter, leave_free=leave_free)


def test_with_mlflow_stopped_in_mid_run_training_ends_and_a_rerun_publishes(
    tmp_path, tiny_bert, private_home, monkeypatch
):
    recipe = classifier_recipe(tmp_path, tiny_bert, train={"steps": 600, "learning_rate": 0.005})
    (folder := tmp_path / "mlflow").mkdir()
    port, log = free_port(), tmp_path / "run.log"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    server = ["server", "--backend-store-uri", "sqlite:///runs.db"]

    def shows_a_loss():
        experiment = connect().get_experiment_by_name("trial")
        runs = connect().search_runs([experiment.experiment_id]) if experiment else []
        return any("train_loss" in run.data.metrics for run in runs)

    with ExitStack() as stack:
        with mlflow_serving(*server, port=port, folder=folder):
            process = stack.enter_context(running(*RUN, recipe, log=log))
            wait_for(lambda: any(private_home.glob("store/checkpoints/*/*")), process)
            wait_for(lambda: time.sleep(0.5) or shows_a_loss(), process)
        assert not any(private_home.glob("store/artifacts/finetune/*"))
        assert process.wait(600) == 1
    assert f"Error: MLflow at {tracking_uri()} is not working" in log.read_text()
    assert "Traceback" not in log.read_text()
    assert "register failed and will be tried again" in log.read_text()

    with mlflow_serving(*server, port=port, folder=folder):
        outcome = json.loads(corpusmill("run", recipe, "--json").stdout)
        assert computed(outcome) == ["evaluate base", "register"]
        client, run_id = connect(), outcome["mlflow_run_id"]
        assert max(point.step for point in client.get_metric_history(run_id, "train_loss")) == 600
        assert client.get_run(run_id).data.metrics["accuracy"] > 0.9
        reports = {file.path for file in client.list_artifacts(run_id, "reports")}
        assert {"reports/data.html", "reports/evaluation.html"} <= reports
        champion = client.get_model_version_by_alias("trial", "champion")
        assert (champion.run_id, "rows.csv" in champion.description) == (run_id, True)


def test_a_full_disk_is_named_and_the_run_completes_once_there_is_room(
    small_disk, tmp_path, tiny_bert, monkeypatch
):
    monkeypatch.setenv("CORPUSMILL_HOME", str(small_disk.folder))
    command = [*small_disk.enter, *RUN, classifier_recipe(tmp_path, tiny_bert), "--json"]
    log = tmp_path / "run.log"

    with running(*command, log=log) as process:
        wait_for(lambda: any(small_disk.seen.glob("store/checkpoints/*/*")), process)
        small_disk.leave_free(0)
        wait_for(lambda: "finetune failed and will be tried again" in log.read_text(), process)
        small_disk.leave_free(1 << 30)
        printed, _ = process.communicate(timeout=600)
    assert f"tried again: The disk that holds {small_disk.folder}/store is full" in log.read_text()
    assert process.returncode == 0, log.read_text()
    assert json.loads(printed)["promoted"]


def test_ctrl_c_says_that_the_work_is_kept(tmp_path, tiny_bert, private_home):
    recipe = classifier_recipe(tmp_path, tiny_bert, train={"steps": 10**6, "checkpoint_seconds": 1})
    with running(*RUN, recipe, log=(log := tmp_path / "run.log")) as process:
        wait_for(lambda: any(private_home.glob("store/checkpoints/*/step-*")), process)
        process.send_signal(signal.SIGINT)
        assert process.wait(600) == 130
    assert log.read_text().endswith("the same command goes on from there.\n")
    assert any(private_home.glob("store/checkpoints/*/step-*"))


def test_two_identical_runs_at_once_train_once(tmp_path, tiny_bert):
    command = [*RUN, classifier_recipe(tmp_path, tiny_bert), "--json"]
    logs = [tmp_path / "one.log", tmp_path / "other.log"]
    with running(*command, log=logs[0]) as one, running(*command, log=logs[1]) as other:
        printed = [process.communicate(timeout=900)[0] for process in (one, other)]
    logged = "".join(log.read_text() for log in logs)
    assert (one.returncode, other.returncode) == (0, 0), logged
    assert "Waiting for another run that is working on finetune" in logged
    outcomes = [json.loads(text) for text in printed]
    assert sum("finetune" in computed(outcome) for outcome in outcomes) == 1
    assert sorted((each["version"], each["promoted"]) for each in outcomes) == [
        (1, False),
        (1, True),
    ]
    assert len(connect().search_model_versions("name = 'trial'")) == 1
