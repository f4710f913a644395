"""Choosing a device, with a stand-in for nvidia-smi, and the time between checkpoints."""

import os

import pytest
import torch
from workshop import classifier_recipe, job_of

from corpusmill.models.devices import check_gpu, choose_device
from corpusmill.steps.order import run_until
from corpusmill.training import checkpoints, launching, loop
from corpusmill.utils.errors import InputError

OLD_DRIVER = "echo 'GPU-a, 535.104.05'; echo 'GPU-b, 535.104.05'"
MISMATCH = "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18"
NO_GPU = "echo 'NVIDIA-SMI has failed because it could not communicate with the driver.'; exit 9"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets what nvidia-smi does, torch's CUDA version and variables. torch finds no GPU."""

    def set_up(script, cuda="13.0", **variables):
        program = tmp_path / "nvidia-smi"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        for name in ("CUDA_VISIBLE_DEVICES", "CORPUSMILL_DEVICE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_up


@pytest.mark.parametrize(
    ("script", "settings", "cause"),
    [
        (OLD_DRIVER, {}, "535.104.05 is too old .* needs 580 or newer"),
        (OLD_DRIVER, {"cuda": "12.8", "CUDA_VISIBLE_DEVICES": "7"}, "Check that CUDA_VISIBLE"),
        (MISMATCH, {}, "version mismatch. Restart"),
        (NO_GPU, {"CUDA_VISIBLE_DEVICES": "0"}, "driver does not work"),
        ("true", {"CORPUSMILL_DEVICE": "cuda"}, "There is no GPU here"),
        ("true", {"CORPUSMILL_DEVICE": "gpu"}, "CORPUSMILL_DEVICE is 'gpu'"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_explained(machine, script, settings, cause):
    machine(script, **settings)
    with pytest.raises(InputError, match=cause):
        check_gpu()


@pytest.mark.parametrize(
    ("script", "variables"),
    [
        (NO_GPU, {}),
        (OLD_DRIVER, {"CUDA_VISIBLE_DEVICES": ""}),
        (MISMATCH, {"CUDA_VISIBLE_DEVICES": "-1"}),
        (OLD_DRIVER, {"CORPUSMILL_DEVICE": "cpu"}),
    ],
)
def test_a_process_that_was_given_no_gpu_goes_on(machine, script, variables):
    machine(script, **variables)
    check_gpu()


def test_training_stops_beside_an_unusable_gpu(machine, tmp_path, tiny_bert):
    machine(OLD_DRIVER, cuda=None)
    with pytest.raises(InputError, match=r"has no CUDA.*CORPUSMILL_DEVICE=cpu"):
        run_until(job_of(classifier_recipe(tmp_path, tiny_bert)), "finetune")


@pytest.mark.parametrize("backend", [torch.cuda, torch.backends.mps])
def test_the_cpu_can_be_forced(monkeypatch, backend):
    monkeypatch.setattr(backend, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CORPUSMILL_DEVICE", "auto")
    assert choose_device() != "cpu"
    monkeypatch.setenv("CORPUSMILL_DEVICE", "cpu")
    assert (choose_device(), launching.local_ranks()) == ("cpu", 0)


@pytest.mark.parametrize(
    ("wanted", "running", "at_most", "device"),
    [
        ("auto", {"CPU": 2}, {"CPU": 64, "GPU": 8}, "cuda"),
        ("auto", {"GPU": 1}, None, "cuda"),
        ("auto", {"CPU": 2}, {"CPU": 64}, "cpu"),
        ("auto", {"CPU": 2}, None, "cpu"),
        ("cuda", {"CPU": 2}, None, "cuda"),
        ("cpu", {"GPU": 1}, None, "cpu"),
    ],
)
def test_ray_is_asked_for_gpus_that_it_can_add(monkeypatch, wanted, running, at_most, device):
    monkeypatch.setenv("CORPUSMILL_DEVICE", wanted)
    assert launching.ray_device(running, at_most) == device


@pytest.mark.parametrize(("seconds", "steps"), [(None, [2, 7]), (30, [1, 2, 3, 4, 5, 6, 7])])
def test_slow_checkpoints_are_written_less_often_by_default(
    tmp_path, tiny_bert, monkeypatch, in_process, seconds, steps
):
    saved = []

    class Clock:
        """A step takes 40 seconds, and a checkpoint 20."""

        @staticmethod
        def monotonic():
            return 40 * sum(e["event"] == "step" for e in in_process.events) + 20 * len(saved)

    monkeypatch.setattr(loop, "time", Clock)
    monkeypatch.setattr(checkpoints, "commit", lambda _, __, step: saved.append(step))
    train = {"steps": 8} | ({"checkpoint_seconds": seconds} if seconds else {})
    run_until(job_of(classifier_recipe(tmp_path, tiny_bert, train=train)), "finetune")
    assert saved == steps
