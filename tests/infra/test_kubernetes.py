"""The work-pool template and the server's manifests for Kubernetes. No cluster is started."""

import json
from pathlib import Path

import typer
import yaml

from corpusmill.cli.commands import app
from corpusmill.serving.access import TOKEN_VARIABLE
from corpusmill.serving.server import SECONDS_TO_FINISH
from corpusmill.training.launching import SECONDS_TO_CHECKPOINT

TEMPLATE = Path(__file__).parents[2] / "infra/kubernetes/gpu-pool.json"


def test_a_pod_outlasts_its_last_checkpoint():
    job = json.loads(TEMPLATE.read_text())["job_configuration"]["job_manifest"]
    assert job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] > SECONDS_TO_CHECKPOINT


def test_the_server_is_reached_probed_and_given_time_to_finish():
    deployment, service = yaml.safe_load_all(TEMPLATE.with_name("serve.yaml").read_text())
    template = deployment["spec"]["template"]
    assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
    pod, (container,) = template["spec"], template["spec"]["containers"]
    _, name, *arguments = container["command"]
    asked = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    (port,) = container["ports"]
    assert (asked["host"], asked["port"]) == ("0.0.0.0", port["containerPort"])
    assert service["spec"]["ports"][0]["targetPort"] == port["name"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["httpGet"] == {"path": "/health", "port": port["name"]}
    (token,) = [each for each in container["env"] if each["name"] == TOKEN_VARIABLE]
    assert "secretKeyRef" in token["valueFrom"]
    assert pod["securityContext"]["runAsNonRoot"]
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + SECONDS_TO_FINISH
