"""The work-pool template for Kubernetes. No cluster is started."""

import json
from pathlib import Path

from corpusmill.training.launching import SECONDS_TO_CHECKPOINT

TEMPLATE = Path(__file__).parents[2] / "infra/kubernetes/gpu-pool.json"


def test_a_pod_outlasts_its_last_checkpoint():
    job = json.loads(TEMPLATE.read_text())["job_configuration"]["job_manifest"]
    assert job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] > SECONDS_TO_CHECKPOINT
