from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from corpusmill.tracking.connection import connect
from corpusmill.utils.errors import RunError
from corpusmill.utils.login import stack_login
from corpusmill.utils.loopback import Addresses, lock_stack, running_stack

ADDRESSES = Addresses("http://127.0.0.1:4200", None)


def test_a_stack_is_found_only_while_it_runs_and_excludes_a_second():
    for _ in range(2):
        with lock_stack() as announce:
            assert running_stack() is None
            announce(ADDRESSES)
            assert running_stack() == ADDRESSES
            with pytest.raises(RunError, match=r"already running .*:4200"), lock_stack():
                pass
        with ThreadPoolExecutor(4) as pool:
            assert not any(pool.map(lambda _: running_stack(), range(100)))


@contextmanager
def receiver():
    """Yields a web server's address, and the Authorization header of each request to it."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(b64decode(self.headers["Authorization"].split()[1]).decode())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize("ours", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_the_password_goes_only_to_the_stack_and_only_while_it_runs(monkeypatch, ours):
    def call_both():
        connect().search_experiments()
        connect().search_registered_models()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "me")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "mine")
    with receiver() as (stack, stack_saw), receiver() as (other, other_saw):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", other)
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", other)
        monkeypatch.setenv(ours, stack)
        with lock_stack() as announce:
            announce(Addresses(ADDRESSES.prefect, stack))
            call_both()
        call_both()
    assert stack_saw == [stack_login().auth_string, "me:mine"]
    assert other_saw == ["me:mine", "me:mine"]
