import tarfile
from pathlib import Path

import pytest
from in_process import train_here
from serving import chat_models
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
    with tarfile.open(SAMPLE.with_name("chat-1.tar.xz")) as archive:
        archive.extractall(folder / "exports", filter="data")
    return folder / "exports"


@pytest.fixture(scope="session")
def classifier(exports):
    return exports / "text-classification/model"


@pytest.fixture(scope="session")
def onnx_classifier(classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted") / "onnx"
    convert(classifier, folder, "onnx", int8=False)
    return folder


def _built(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(folder / "home"))
        patch.setattr("corpusmill.steps.finetune.train_in_child", train_here)
        return build(folder)


@pytest.fixture(scope="session")
def caller(tmp_path_factory):
    return _built(chat_models.train_caller, tmp_path_factory)


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    return _built(chat_models.export_endless, tmp_path_factory)


@pytest.fixture
def trap(classifier, tmp_path):
    trap = Trap(classifier, tmp_path)
    yield trap
    trap.open()
