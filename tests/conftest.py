import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import workshop
from hypothesis import settings
from in_process import train_here

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A developer's own servers must never see a test run.
for name in list(os.environ):
    is_ours = name in ("CORPUSMILL_STORE", "CORPUSMILL_WEBHOOK")
    if is_ours or name.startswith(("PREFECT_API_", "MLFLOW_TRACKING_", "MLFLOW_REGISTRY_")):
        del os.environ[name]
# The tests run side by side on tiny models, where torch's threads would only wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Training stops beside a GPU that torch cannot use, which should not keep these tests from running.
if shutil.which("nvidia-smi") and not pytest.importorskip("torch").cuda.is_available():
    os.environ.setdefault("CORPUSMILL_DEVICE", "cpu")
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="prefect-client-")


def pytest_itemcollected(item):
    if (
        item.path.parent.name in ("deployments", "infra", "scaling")
        or item.path.stem == "test_ranks"
    ):
        item.add_marker("servers")


def pytest_runtest_setup(item):
    # Releasing a model collects garbage, which would scan every imported module each time.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real corpora in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def fresh_s3_clients():
    """fsspec keeps a client for the whole process, with the address of an earlier test's server."""
    if s3fs := sys.modules.get("s3fs"):
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(autouse=True)
def own_mlflow(monkeypatch):
    """Undo `mlflow.set_tracking_uri` and `set_registry_uri`, which would mislead later tests."""
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        before = os.environ.get(name)
        monkeypatch.setenv(name, before or "")
        if before is None:
            monkeypatch.delenv(name)
    yield
    if mlflow := sys.modules.get("mlflow"):
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri(None)


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("CORPUSMILL_HOME", str(home))
    return home


@pytest.fixture
def in_process(monkeypatch):
    """Training in this process, which spares a child's imports."""
    monkeypatch.setattr("corpusmill.steps.finetune.train_in_child", train_here)


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    """For the tests of one file that share a store and a registry, and so train a model once."""
    return tmp_path_factory.mktemp("shared home")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return workshop.save_tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    return workshop.save_tiny_t5(tmp_path_factory.mktemp("t5"))
