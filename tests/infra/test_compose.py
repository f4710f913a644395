"""The Compose file as Compose itself reads it. No container is started."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")


@pytest.fixture
def infra(tmp_path):
    source = Path(__file__).parents[2] / "infra"
    return shutil.copytree(source, tmp_path / "infra", ignore=shutil.ignore_patterns(".env"))


def run(*command, folder):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_without_its_passwords_the_stack_does_not_start(infra, tmp_path):
    run("./write-env.sh", tmp_path, folder=infra)
    lines = (infra / ".env").read_text().splitlines()
    secrets = [line for line in lines if "_PASSWORD=" in line or "_KEY=" in line]
    assert len({line.partition("=")[2] for line in secrets}) == 5
    for missing in secrets:
        (infra / ".env").write_text("\n".join(line for line in lines if line != missing))
        refusal = run("docker-compose", "config", folder=infra)
        assert refusal.returncode
        assert missing.partition("=")[0] in refusal.stderr


def test_only_the_three_servers_are_published_and_only_on_loopback(infra, tmp_path):
    run("./write-env.sh", tmp_path, folder=infra)
    process = run("docker-compose", "--profile", "*", "config", "--format", "json", folder=infra)
    services = json.loads(process.stdout)["services"]
    ports = {
        name: [p["host_ip"] for p in s["ports"]] for name, s in services.items() if "ports" in s
    }
    assert ports == {name: ["127.0.0.1"] for name in ("mlflow", "prefect", "serve")}
    (device,) = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


def test_serving_is_optional_and_gets_a_token_but_no_storage_credentials(infra, tmp_path):
    def services(*options):
        process = run("docker-compose", *options, "config", "--format", "json", folder=infra)
        return json.loads(process.stdout)["services"]

    run("./write-env.sh", tmp_path, folder=infra)
    lines = (infra / ".env").read_text().splitlines()
    written = dict(line.split("=", 1) for line in lines if "=" in line)
    (infra / ".env").write_text("\n".join([*lines, "SERVE_MODEL=tickets@champion"]))
    serve = services("--profile", "serve")["serve"]
    assert serve["command"][:3] == ["corpusmill", "serve", "tickets@champion"]
    assert f"AS {serve['build']['target']}\n" in (infra / "Dockerfile").read_text()
    assert serve["environment"] == {
        "CORPUSMILL_SERVE_TOKEN": written["SERVE_TOKEN"],
        "MLFLOW_TRACKING_URI": "http://mlflow:5000",
        "MLFLOW_TRACKING_USERNAME": "admin",
        "MLFLOW_TRACKING_PASSWORD": written["MLFLOW_PASSWORD"],
    }
    # An .env file from before there was a server must still start the rest.
    (infra / ".env").write_text("\n".join(line for line in lines if "SERVE_" not in line))
    assert "serve" not in services()


def test_passwords_are_private_and_never_overwritten(infra, tmp_path):
    run("./write-env.sh", tmp_path, folder=infra)
    first = (infra / ".env").read_text()
    assert run("./write-env.sh", tmp_path, folder=infra).returncode == 2
    assert (infra / ".env").read_text() == first
    assert (infra / ".env").stat().st_mode & 0o077 == 0
