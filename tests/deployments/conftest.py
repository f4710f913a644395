import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from local_stack import local_stack
from workshop import classifier_recipe

# Noise that changes nothing. While the file `hold` exists, each trainer stops after two epochs.
BRAKE = """
import itertools, sys, time
from pathlib import Path
from corpusmill.transforms import Transform

epochs = itertools.count()

class Brake(Transform):
    is_random = True
    at_inference = False

    def apply(self, rows, context):
        if context.random and sys.argv[0].endswith("training/__main__.py") and next(epochs) >= 2:
            while Path(__file__).with_name("hold").exists():
                Path(__file__).with_name("held").touch()
                time.sleep(0.2)
        return rows
"""


@pytest.fixture(scope="module")
def webhook():
    """It takes note of each message and then refuses it, which no run may mind."""
    messages = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(500)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{server.server_port}/hunter2",
            about=lambda name: [message for message in messages if message["recipe"] == name],
        )
        server.shutdown()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, webhook):
    with local_stack(tmp_path_factory.mktemp("stack"), CORPUSMILL_WEBHOOK=webhook.url) as stack:
        yield stack


@pytest.fixture
def held_recipe(tmp_path, tiny_bert):
    """Writes a recipe whose training stands still until `hold` beside it is removed."""

    def write(name, seed=42):
        (tmp_path / "brake.py").write_text(BRAKE)
        (tmp_path / "hold").touch()
        train = {"steps": 100, "batch_size": 64, "learning_rate": 0.005, "checkpoint_seconds": 0}
        settings = {"name": name, "seed": seed, "train": train, "transforms": ["brake:Brake"]}
        return classifier_recipe(tmp_path, tiny_bert, **settings)

    yield write
    (tmp_path / "hold").unlink(missing_ok=True)
