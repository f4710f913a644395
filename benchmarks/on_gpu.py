"""Run the GPU tests, then the training benchmark, from a clone that is not installed.

python benchmarks/on_gpu.py [the arguments of training_speed.py]

It needs torch, transformers and peft. The smaller packages that the machine lacks go into
build/on-gpu, and its own are left as they are. Without a network they come from the wheels in
build/wheels. Neither Prefect nor MLflow is needed.
"""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import torch
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
PACKAGES, WHEELS = ROOT / "build" / "on-gpu", ROOT / "build" / "wheels"
# The machine's torch is the one under test. The others serve Prefect, MLflow and the pages.
LEFT_OUT = {"torch", "prefect", "mlflow", "alembic", "sqlalchemy", "starlette", "uvicorn"}
LEFT_OUT |= {"fastapi", "fastapi-offline", "httptools", "matplotlib", "prometheus-client", "uvloop"}


def missing() -> list[str]:
    """The requirements that are absent or too old."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lacking = []
    for each in map(Requirement, [*listed, "pytest", "hypothesis"]):
        if each.name in LEFT_OUT or (each.marker and not each.marker.evaluate()):
            continue
        found = next(iter(metadata.distributions(name=each.name, path=[PACKAGES, *sys.path])), None)
        if not (found and each.specifier.contains(found.version, prereleases=True)):
            lacking.append(f"{each.name}{each.specifier}")
    return lacking


def install(names: list[str]) -> None:
    """pip first lists what it would add. Left to itself, it might replace the machine's own."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    if WHEELS.is_dir():
        pip += ["--no-index", "--find-links", str(WHEELS)]
    plan = subprocess.run([*pip, "--dry-run", "--report", "-", *names], stdout=subprocess.PIPE)
    if plan.returncode:
        raise SystemExit(
            "Cannot install the packages. On a machine with a network and this version of Python, "
            "run the following, and bring build/wheels along:\n  pip wheel -w build/wheels "
            + shlex.join(names)
        )
    found = (each["metadata"] for each in json.loads(plan.stdout)["install"])
    pinned = [f"{each['name']}=={each['version']}" for each in found]
    subprocess.run([*pip, "--no-deps", "--upgrade", "--target", PACKAGES, *pinned], check=True)


def main() -> int:
    if not torch.cuda.is_available() and os.environ.get("CORPUSMILL_DEVICE") != "cpu":
        raise SystemExit(
            "torch finds no GPU here. For a trial on the CPU, set CORPUSMILL_DEVICE=cpu."
        )
    folders = [str(ROOT / "src"), str(PACKAGES), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    if names := missing():
        print(f"Installing {', '.join(names)} into {PACKAGES}.", flush=True)
        install(names)
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/training/test_gpu.py"]
    tests = subprocess.run(pytest, cwd=ROOT)
    benchmark = [sys.executable, ROOT / "benchmarks" / "training_speed.py", *sys.argv[1:]]
    return subprocess.run(benchmark).returncode or tests.returncode


if __name__ == "__main__":
    sys.exit(main())
