"""Following an alias in a real MLflow server. Each version's labels end in its number."""

import re
import select
import shutil
import signal
import socket
import socketserver
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from types import SimpleNamespace

import httpx
import pytest
from mlflow_serving import free_port, mlflow_serving
from serving.lab import Trap, edited_copy, serve_command, serving, until

from corpusmill import InputError
from corpusmill.serving import following
from corpusmill.serving.model import ServedModel
from corpusmill.steps.erasure.removing import erase_in_home
from corpusmill.store import Artifact, Store
from corpusmill.tracking import erasure
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.formats import set_formats
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.utils.errors import RunError


class Network(socketserver.ThreadingTCPServer):
    """Passes connections on to MLflow while its `state` is "up". It can be "down", or "hanging"."""

    daemon_threads = True

    def __init__(self, mlflow_port):
        super().__init__(("127.0.0.1", 0), None)
        self.state, self._mlflow_port = "up", mlflow_port
        self.hang_next_download = False
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._mlflow_port)) as far:
            while self.state != "down":
                for end in select.select([request, far], [], [], 0.1)[0]:
                    if not (data := end.recv(65536)):
                        return
                    if self.hang_next_download and b"/mlflow-artifacts/artifacts/" in data:
                        self.hang_next_download = False
                    elif self.state == "up":
                        (far if end is request else request).sendall(data)


class Things:
    """A registered model. The server under test has another home, so it has to download."""

    def __init__(self, name, folder, classifier, onnx_classifier):
        self.name, self._folder = name, folder
        self._exports = {"torch": classifier, "onnx": onnx_classifier}
        self.registry = ModelRegistry(name, Store(folder / "store"))
        self._run = connect().create_run(experiment_id(name)).info.run_id

    def export(self, runtime, number, broken=False):
        folder = self._folder / f"{runtime}-{number}-{broken}"
        with edited_copy(self._exports[runtime], folder / "model") as config:
            labels = [f"{label}{number}" for label in config["facts"]["classes"]]
            config["facts"]["classes"] = config["facts"]["labels"]["names"] = labels
        if broken:
            (folder / "model/model.onnx").write_bytes(b"no graph")
        return Artifact.of(folder)

    def add(self, number, broken=False):
        torch_export = self.export("torch", number)
        self.registry.add(torch_export, self._run, "text-classification", {}, None, None, {})
        self.set_formats(number, onnx=self.export("onnx", number, broken))

    def set_formats(self, number, **formats):
        set_formats(self.registry, self.registry.version(number), formats)

    def point_at(self, number):
        connect().set_registered_model_alias(self.name, "champion", str(number))


@pytest.fixture(scope="module")
def mlflow_port(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    database = f"sqlite:///{folder}/mlflow.db"
    with mlflow_serving("server", "--backend-store-uri", database, port=port, folder=folder):
        yield port


@pytest.fixture
def network(mlflow_port):
    with Network(mlflow_port) as network:
        yield network
        network.shutdown()


@pytest.fixture
def things(mlflow_port, tmp_path, classifier, onnx_classifier, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{mlflow_port}")
    monkeypatch.setattr(following, "_POLL_SECONDS", 0.2)
    things = Things(tmp_path.name, tmp_path, classifier, onnx_classifier)
    things.add(1)
    things.point_at(1)
    return things


@contextmanager
def steady_load(client):
    """Two clients keep asking. No request may fail, or name another version than its labels."""
    stop = threading.Event()

    def keep_asking(versions):
        while not stop.wait(0.05):
            reply = client.predict("my dog", "a plum", "the saw").raise_for_status().json()
            labels = [f"{label}{reply['version']}" for label in ("animal", "fruit", "tool")]
            assert [answer["prediction"] for answer in reply["predictions"]] == labels
            versions.append(reply["version"])

    seen = [], []
    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking, versions) for versions in seen]

        def answered_by(version):
            """Wait until each client has had a new answer from this version."""
            for each, versions in zip(clients, seen, strict=True):
                start = len(versions)
                until(lambda: each.done() or version in versions[start:])  # noqa: B023
            assert not [each.result() for each in clients if each.done()]
            return [number for number, _ in groupby(seen[0])]

        try:
            yield answered_by
        finally:
            stop.set()
    for each in clients:
        each.result()


def has_problem(client, words):
    reply = client.get("/health").raise_for_status().json()
    return reply["status"] == "degraded" and words in " ".join(reply["problems"])


def downloads(home):
    return [*home.rglob("model.onnx"), *home.rglob("model.safetensors")]


def test_no_request_fails_through_promotions_broken_versions_and_outages(things, network, tmp_path):
    things.add(2)
    things.add(3, broken=True)
    home = tmp_path / "server's home"
    environment = {"MLFLOW_TRACKING_URI": network.url, "CORPUSMILL_HOME": str(home)}
    with (
        serve_command(f"{things.name}@champion", tmp_path, **environment) as server,
        steady_load(client := server.client) as answered_by,
    ):
        answered_by(1)
        promote_by_hand(things.name, 2, "champion", None)
        answered_by(2)
        things.point_at(3)
        until(lambda: has_problem(client, f"Version 3 of {things.name} failed to load"))
        answered_by(2)
        promote_by_hand(things.name, 1, "champion", "a rollback")
        answered_by(1)
        for state in ("down", "hanging"):
            until(lambda: client.health()["status"] == "ok")
            network.state = state
            until(lambda: has_problem(client, "does not answer"))
            assert client.metric("degraded") == 1
            answered_by(1)
            network.state = "up"
        connect().delete_registered_model_alias(things.name, "champion")
        until(lambda: has_problem(client, "no alias 'champion'"))
        answered_by(1)
        things.point_at(2)
        assert answered_by(2) == [1, 2, 1, 2]
        until(lambda: client.health()["status"] == "ok")
        assert (client.health()["runtime"], client.metric("model_version")) == ("onnx", 2)
        assert len(downloads(home)) == 1
        assert "onnxruntime" in server.imported()
        assert not server.imported() & {"torch", "prefect"}


def test_a_format_that_is_withdrawn_or_repaired_is_followed_and_the_old_model_freed(things):
    with serving(f"{things.name}@1") as client, steady_load(client) as answered_by:
        old = weakref.ref(client.source.model._predictor._bundle.runtime)
        things.set_formats(1)
        until(lambda: client.health()["runtime"] == "torch")
        until(lambda: old() is None)
        things.set_formats(1, onnx=things.export("onnx", 1, broken=True))
        began = time.monotonic()
        until(lambda: client.metric("load_failures_total") >= 2)
        assert client.metric("load_failures_total") <= 1 + (time.monotonic() - began) / 2
        assert has_problem(client, "failed to load")
        things.set_formats(1, onnx=Artifact.of(things._folder / "onnx-1-False"))
        until(lambda: client.health()["runtime"] == "onnx")
        answered_by(1)


def test_a_version_that_is_rolled_back_while_it_loads_never_answers(things, monkeypatch):
    loaded = []

    def load_and_roll_back(folder, version, name):
        things.point_at(1)
        loaded.append(version)
        return ServedModel(folder, version, name)

    things.add(2)
    monkeypatch.setattr(following, "ServedModel", load_and_roll_back)
    with serving(f"{things.name}@champion") as client:
        first = client.source.model
        things.point_at(2)
        until(lambda: 2 in loaded and client.health()["loading"] is None)
        assert client.source.model is first


def test_forget_deletes_the_download_of_a_server_that_has_stopped(things, private_home):
    with serving(f"{things.name}@champion"):
        pass
    assert downloads(private_home)
    erase_in_home(SimpleNamespace(recipes={things.name}))
    assert not downloads(private_home)


def test_a_server_can_restart_without_mlflow_after_forget(things, network, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", network.url)
    monkeypatch.setenv("CORPUSMILL_STORE", str(things.registry.store.root))
    with serving(f"{things.name}@champion") as client:
        first = client.source.model
        erase_in_home(SimpleNamespace(recipes={things.name}))
        until(lambda: client.source.model is not first)
    network.state = "down"
    with serving(f"{things.name}@champion") as client:
        assert client.predict("my dog").json()["version"] == 1


def test_a_download_that_hangs_does_not_hold_up_the_next_version(things, network, monkeypatch):
    things.add(2)
    things.add(3)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", network.url)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    with serving(f"{things.name}@champion") as client:
        network.hang_next_download = True
        things.point_at(2)
        until(lambda: not network.hang_next_download)
        assert client.health()["loading"] == 2
        things.point_at(3)
        until(lambda: client.predict("my dog").json()["version"] == 3)
    network.state = "down"


def test_it_restarts_during_an_outage_but_never_with_an_erased_version(
    things, network, private_home, monkeypatch
):
    direct, reference = connect(), f"{things.name}@champion"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", network.url)
    network.state = "down"
    with pytest.raises(RunError, match="does not answer"), serving(reference):
        pass
    network.state = "up"
    with serving(reference) as client:
        shutil.rmtree(downloads(private_home)[0].parent)  # As gc does in a shared store.
        until(lambda: downloads(private_home) and client.health()["loading"] is None)
    network.state = "down"
    with serving(reference) as client:
        assert client.predict("my dog").json()["version"] == 1
        assert has_problem(client, "does not answer")
        direct.delete_registered_model_alias(things.name, "champion")
        network.state = "up"
        erasure.tag_version(things.name, 1, "2026-01-01")
        until(lambda: client.get("/health").status_code == 503)
        refused = client.predict("my dog")
        assert refused.status_code == 503 and "was erased" in refused.json()["error"]
        until(lambda: not downloads(private_home))
        things.add(2)
        things.point_at(2)
        until(lambda: client.health()["status"] == "ok")
    erasure.tag_version(things.name, 2, "2026-01-01")
    with pytest.raises(InputError, match="was erased"), serving(reference):
        pass
    assert not downloads(private_home)


def test_sigterm_finishes_accepted_requests(onnx_classifier, tmp_path):
    trap = Trap(onnx_classifier, tmp_path)
    with ThreadPoolExecutor() as pool, serve_command(trap.export, tmp_path) as server:
        client = server.client
        assert client.predict("SECRET boom").status_code == 500
        running = pool.submit(client.predict, "wait")
        until(lambda: ["wait"] in trap.batches())
        queued = pool.submit(client.predict, "my dog")
        until(lambda: client.metric("queued_inputs"))
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(httpx.TransportError):
            until(lambda: not client.health())
        trap.open()
        assert running.result().is_success and queued.result().is_success
        assert server.process.wait() == 0
    assert re.search(r"KeyError(?s:.*)Stopped", server.log.read_text())
    assert "SECRET" not in server.log.read_text()
