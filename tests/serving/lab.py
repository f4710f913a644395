"""Servers for the tests, and models that can be told to wait or to fail."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
from prometheus_client.parser import text_string_to_metric_families

from corpusmill.models.layout import EXPORT_CONFIG
from corpusmill.serving.limits import Limits
from corpusmill.serving.server import open_server

TRAP = """
import json
import time
from pathlib import Path

from corpusmill.transforms.base import Transform

FOLDER = Path({folder!r})


class Trap(Transform):
    def apply(self, rows, context):
        texts = rows["text"].to_pylist()
        with (FOLDER / "batches.jsonl").open("a") as log:
            log.write(json.dumps(texts) + "\\n")
        while "wait" in texts and not (FOLDER / "open").exists():
            time.sleep(0.01)
        if any("boom" in text for text in texts):
            raise KeyError(texts)
        return rows
"""


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


@contextmanager
def edited_copy(export, folder):
    """Copies an export, and yields the copy's config to change."""
    shutil.copytree(export, folder)
    config = json.loads((folder / EXPORT_CONFIG).read_text())
    yield config
    (folder / EXPORT_CONFIG).write_text(json.dumps(config))


class Trap:
    """A classifier that records its batches, waits on the text `wait`, and fails on `boom`."""

    def __init__(self, classifier, folder):
        self._folder, self.export = folder, folder / "trap"
        plug_in = {"format": 1, "name": "a:Trap", "options": {}, "source": "a.py", "class": "Trap"}
        with edited_copy(classifier, self.export) as config:
            config["corpora"]["rows"]["transforms"] = [plug_in]
        (self.export / "corpusmill/a.py").write_text(TRAP.format(folder=str(folder)))

    def batches(self):
        """Those after the warm-up."""
        *lines, _ = (self._folder / "batches.jsonl").read_text().split("\n")
        return [json.loads(line) for line in lines[1:]]

    def open(self):
        (self._folder / "open").touch()


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, trust_env=False, timeout=240, verify=False)

    def predict(self, *inputs, **options):
        return self.post("/predict", content=json.dumps({"inputs": inputs, **options}))

    def health(self):
        return self.get("/health").json()

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if (s.name, s.labels) == (f"corpusmill_{name}", labels))


@contextmanager
def serving(model, runtime=None, **limits):
    """A server in this process, which saves importing torch again. Yields a client."""
    with open_server(str(model), "127.0.0.1", 0, runtime, Limits(**limits)) as server:
        thread = threading.Thread(target=server.run, daemon=True)
        with Client(server.url) as client:
            client.source, client.web = server.source, server.web
            thread.start()
            try:
                yield client
            finally:
                server.web.should_exit = True
        thread.join()


@contextmanager
def serve_command(model, folder, **environment):
    """The real command. Its log lists the modules that it imports."""
    log = folder / "serve.log"
    command = [sys.executable, "-P", "-X", "importtime", "-m", "corpusmill.cli", "serve"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, str(model), "--port", "0"],
            stdout=output,
            stderr=output,
            env=os.environ | environment,
        )

    def url():
        assert process.poll() is None, log.read_text()[-2000:]
        return re.search(r"^Serving .* at (http\S+)\n", log.read_text(), re.MULTILINE)

    def imported():
        return set(re.findall(r"^import time:.*\| +(\w+)", log.read_text(), re.MULTILINE))

    try:
        with Client(until(url)[1]) as client:
            yield SimpleNamespace(client=client, process=process, log=log, imported=imported)
    finally:
        process.kill()
        process.wait()
