"""Stored ONNX and CTranslate2 exports still answer. The samples are never written again."""

import json
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from promises.shapes import assert_holds
from serving.lab import serving

from corpusmill import load_model
from corpusmill.cli.output import export_model
from corpusmill.store import Store
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.fetching import look_up
from corpusmill.utils.digests import digest_json

ARCHIVES = sorted(Path(__file__).with_name("samples").glob("runtimes-*.tar.xz"))


@pytest.fixture(params=["onnx", "ctranslate2"])
def runtime(request):
    return request.param


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def sample(request, runtime, tmp_path, monkeypatch):
    monkeypatch.delenv("CORPUSMILL_SERVE_TOKEN", raising=False)
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    facts = json.loads((tmp_path / runtime / "facts.json").read_text())
    return SimpleNamespace(path=tmp_path / runtime, model=f"{facts['name']}@champion", **facts)


def register(sample):
    """The stored version becomes the champion. Returns the folder that MLflow has its files in."""
    client = connect()
    run = client.create_run(experiment_id(sample.name)).info
    client.log_artifacts(run.run_id, str(sample.path / "registered"))
    client.create_registered_model(sample.name)
    source = f"{run.artifact_uri}/{sample.folder}"
    client.create_model_version(sample.name, source, run.run_id, sample.tags)
    client.set_registered_model_alias(sample.name, "champion", "1")
    return unquote(run.artifact_uri.removeprefix("file://"))


def test_the_export_gives_the_answers_that_it_gave_also_when_copied_alone(sample, runtime):
    alone = shutil.copytree(sample.path / "export" / runtime, sample.path / "alone")
    for model in (load_model(sample.path / "export", runtime=runtime), load_model(alone)):
        assert_holds(model.predict(sample.inputs), sample.answers)


def test_the_version_has_its_format_in_mlflow_and_in_a_store(
    sample, runtime, module_home, monkeypatch
):
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))
    sample.name += f"-{sample.tags['corpusmill.digest'][:8]}"  # The samples share a registry.
    model, files = f"{sample.name}@champion", register(sample)
    assert look_up(model, Store.from_environment()).format_scores[runtime]["score"] > 0.9
    assert_holds(load_model(model, runtime=runtime).predict(sample.inputs), sample.answers)

    # `export` replaces the files that it wrote, which it knows from the folder's lists.
    export_model(model, sample.path / "export")
    exported = load_model(sample.path / "export", runtime=runtime)
    assert_holds(exported.predict(sample.inputs), sample.answers)

    shutil.rmtree(files)
    [store] = sample.path.glob("served/*/")
    monkeypatch.setenv("CORPUSMILL_STORE", str(store))
    assert_holds(load_model(model, runtime=runtime).predict(sample.inputs), sample.answers)


def test_a_server_starts_from_its_record_while_mlflow_is_down(
    sample, runtime, private_home, monkeypatch
):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        folder = private_home / "serving" / digest_json([url, sample.model, None])[:16]
        record = shutil.copytree(sample.path / "served", folder) / "served.json"
        record.write_text(record.read_text().replace("/sample/served", str(folder)))

        with serving(sample.model) as client:
            assert_holds(client.health(), {"status": "degraded", "runtime": runtime})
            expected = {"version": 1, "predictions": sample.answers}
            assert_holds(client.predict(*sample.inputs).json(), expected)
