"""A deployment on workers that share no home: Prefect and MLflow on PostgreSQL, files in S3."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from local_stack import Prefect, alive, kill_with_children
from mlflow import MlflowClient
from scaling.servers import free_ports, postgres
from workshop import classifier_recipe, job_of, wait_for

from corpusmill.deployments.pools import CPU_POOL, GPU_POOL
from corpusmill.steps.order import run_until
from corpusmill.utils.environment import silence_telemetry

STEPS = 120


class Site:
    """Starts each program with a home of its own, as if on a machine of its own."""

    def __init__(self, folder, database, stack):
        self.folder, self.database, self._stack = folder, database, stack
        self._ports = free_ports(2)
        self._urls = [f"http://127.0.0.1:{port}" for port in self._ports]
        self.prefect = Prefect(self._urls[0])

    def start_servers(self, bucket):
        listen = [["--host", "127.0.0.1", "--port", str(port)] for port in self._ports]
        servers = [
            self.start(
                "prefect",
                ["prefect", "server", "start", "--no-ui", *listen[0]],
                PREFECT_SERVER_DATABASE_CONNECTION_URL=(
                    f"postgresql+asyncpg://{self.database}/prefect"
                ),
            ),
            self.start(
                "mlflow",
                ["mlflow", "server", "--workers", "1", *listen[1]],
                MLFLOW_BACKEND_STORE_URI=f"postgresql+psycopg2://{self.database}/mlflow",
                MLFLOW_ARTIFACTS_DESTINATION=f"s3://{bucket}/mlflow",
                MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
            ),
        ]

        def ready():
            assert alive(servers) == servers, "a server has ended"
            with suppress(httpx.TransportError):
                checks = (f"{self._urls[0]}/api/health", f"{self._urls[1]}/health")
                return all(httpx.get(url, trust_env=False).is_success for url in checks)

        wait_for(ready, "Prefect and MLflow", 600)
        self.mlflow = MlflowClient(self._urls[1], self._urls[1])

    def worker(self, name, pool):
        command = ["prefect", "worker", "start", "--pool", pool, "--name", name]
        return self.start(name, [*command, "--install-policy", "never"])

    def start(self, name, command, **variables):
        (home := self.folder / name).mkdir()
        environment = os.environ | {
            "CORPUSMILL_HOME": str(home),
            "PREFECT_HOME": str(home / "prefect"),
            "PREFECT_API_URL": f"{self._urls[0]}/api",
            "MLFLOW_TRACKING_URI": self._urls[1],
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "CUDA_VISIBLE_DEVICES": "",
        }
        with (self.folder / f"{name}.log").open("w") as log:
            process = psutil.Popen(
                [sys.executable, "-P", "-m", *map(str, command)],
                env=environment | variables,
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._stack.callback(kill_with_children, process)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def count_rows(self, database, table):
        import psycopg2

        with closing(psycopg2.connect(f"postgresql://{self.database}/{database}")) as connection:
            (cursor := connection.cursor()).execute(f"SELECT count(*) FROM {table}")
            return cursor.fetchone()[0]


@pytest.fixture
def site(tmp_path, s3_server, prefix):
    silence_telemetry()
    with postgres("prefect", "mlflow") as database, ExitStack() as stack:
        site = Site(tmp_path, database, stack)
        try:
            site.start_servers(s3_server.bucket)
            yield site
        finally:
            for log in tmp_path.glob("*.log"):
                print(f"--- {log.name}\n{log.read_text()[-4000:]}")  # pytest shows it on a failure.


def test_a_deployment_outlasts_a_lost_worker_and_a_restart_of_the_object_store(
    site, s3_server, prefix, tiny_bert, tmp_path, monkeypatch
):
    def newest_checkpoint():
        assert site.prefect.fresh(run)["state_type"] != "FAILED", site.prefect.log(run)
        stored = map(Path, s3_server.names(f"{prefix}/checkpoints/"))
        steps = [int(file.parent.name[5:]) for file in stored if file.name == "manifest.json"]
        return max(steps, default=0)

    data = {"things": {"train": f"s3://{s3_server.bucket}/corpora/*.csv"}}
    train = {"steps": STEPS, "learning_rate": 0.005, "checkpoint_seconds": 0}
    recipe = classifier_recipe(tmp_path, tiny_bert, data=data, train=train)
    s3_server.put("corpora/rows.csv", (tmp_path / "rows.csv").read_bytes())
    (tmp_path / "rows.csv").unlink()
    assert site.start("laptop", ["corpusmill.cli", "deploy", recipe]).wait() == 0
    site.worker("cpu", CPU_POOL)
    doomed = site.worker("first-gpu", GPU_POOL)
    run = site.prefect.start("trial")

    wait_for(lambda: newest_checkpoint() >= 10, "the first checkpoints", 900)
    kill_with_children(doomed)
    shutil.rmtree(tmp_path / "first-gpu")
    reached = newest_checkpoint()
    site.worker("second-gpu", GPU_POOL)

    # While Prefect waits for heartbeats: the same training, undisturbed and on a disk.
    with monkeypatch.context() as patch:
        patch.delenv("CORPUSMILL_STORE")
        calm = job_of(recipe, "train.checkpoint_seconds=600")
        expected = run_until(calm, "finetune")["finetune"]

    wait_for(lambda: newest_checkpoint() > reached + 5, "training to go on", 900)
    s3_server.kill()
    time.sleep(10)
    s3_server.start()

    site.prefect.completed(run)
    lost, finished = site.prefect.runs("trial", GPU_POOL)
    assert (lost["state_name"], finished["state_name"]) == ("Crashed", "Completed")
    assert f"Resuming from the checkpoint at step {reached} of" in site.log("second-gpu")
    assert "does not answer" in site.prefect.log(finished)
    assert "tried again" not in site.prefect.log(finished)
    assert not s3_server.names(f"{prefix}/checkpoints/")

    champion = site.mlflow.get_model_version_by_alias("trial", "champion")
    [tracked] = site.mlflow.search_runs([site.mlflow.get_experiment_by_name("trial").experiment_id])
    assert (tracked.info.run_id, tracked.info.status) == (champion.run_id, "FINISHED")
    [weights] = [name for name in s3_server.names("mlflow/") if name.endswith(".safetensors")]
    registered = s3_server.client.get_object(Bucket=s3_server.bucket, Key=weights)["Body"].read()
    assert registered == expected.fetch("model/model.safetensors").read_bytes()
    assert site.count_rows("prefect", "flow_run") == 3
    assert site.count_rows("mlflow", "model_versions") == 1
