import tarfile
from pathlib import Path

import pytest
from serving.lab import Trap

from corpusmill.evaluation.formats import convert

SAMPLE = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("CORPUSMILL_SERVE_TOKEN", raising=False)


@pytest.fixture(scope="session")
def exports(tmp_path_factory):
    """A folder for each task, with a small trained `model` and some inputs in `answers.json`."""
    folder = tmp_path_factory.mktemp("sample")
    with tarfile.open(SAMPLE) as archive:
        wanted = [each for each in archive if each.name.startswith("./exports/")]
        archive.extractall(folder, wanted, filter="data")
    return folder / "exports"


@pytest.fixture(scope="session")
def classifier(exports):
    return exports / "text-classification/model"


@pytest.fixture(scope="session")
def onnx_classifier(classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted") / "onnx"
    convert(classifier, folder, "onnx", int8=False)
    return folder


@pytest.fixture
def trap(classifier, tmp_path):
    trap = Trap(classifier, tmp_path)
    yield trap
    trap.open()
