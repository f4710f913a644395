"""The S3 store behind a loopback proxy that fails chosen requests."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from corpusmill import InputError
from corpusmill.store import Key, Store, bucket, write_json
from corpusmill.utils.errors import RunError

KEY = Key("step", 1)
TIMEOUT = (400, b"<Error><Code>RequestTimeout</Code><Message>Idle</Message></Error>")
LOST = "the server acts, but its response is lost"


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        failure = self.server.fail(self)
        if isinstance(failure, tuple):
            (status, content), headers = failure, [("Content-Length", len(failure[1]))]
        else:
            upstream = HTTPConnection(self.server.upstream)
            sent = {name: value for name, value in self.headers.items() if name != "Expect"}
            upstream.request(self.command, self.path, body, sent)
            response = upstream.getresponse()
            status, content, headers = response.status, response.read(), response.getheaders()
            upstream.close()
        self.close_connection = True
        if failure != LOST:
            self.send_response_only(status)
            for name, value in [*headers, ("Connection", "close")]:
                if name != "Transfer-Encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@pytest.fixture
def proxy(s3_server, prefix, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.upstream = urlsplit(s3_server.environment["AWS_ENDPOINT_URL"]).netloc
        server.requests, server.fail = [], lambda request: None
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def build(folder):
    write_json(folder / "data.json", "built")


@pytest.mark.parametrize("failure", [TIMEOUT, LOST], ids=["RequestTimeout", "lost response"])
def test_every_write_may_fail_once(proxy, new_worker, s3_server, prefix, failure):
    def fail(request):
        if request.command == "PUT" and proxy.requests.count(("PUT", request.path)) == 1:
            return failure
        return None

    proxy.fail = fail
    artifact, computed = new_worker().ensure(KEY, build)
    assert computed
    assert (
        sum(path.endswith("manifest.json") for verb, path in proxy.requests if verb == "PUT") == 2
    )
    assert artifact.read_json("data.json") == "built"
    assert new_worker().find(KEY).read_json("data.json") == "built"
    assert not s3_server.names(f"{prefix}/locks/")


def test_timeouts_that_never_end_are_not_blamed_on_the_credentials(proxy, monkeypatch):
    monkeypatch.setattr(bucket, "OUTAGE_SECONDS", 0.5, raising=False)
    store = Store.from_environment()
    proxy.fail = lambda request: TIMEOUT
    with pytest.raises(RunError, match=r"does not answer.*RequestTimeout"):
        store.write_note("subject", value=1)


def test_objects_are_deleted_in_batches(proxy, s3_server, prefix):
    names = [f"blobs/{number}" for number in range(1001)]
    for name in (names[0], names[999], names[1000], "blobs/kept"):
        s3_server.put(f"{prefix}/{name}", b"x")
    client = bucket.Bucket(f"s3://{s3_server.bucket}/{prefix}")
    proxy.requests.clear()
    client.delete(*names)
    assert len(proxy.requests) == 2
    assert s3_server.names(prefix) == [f"{prefix}/blobs/kept"]


@pytest.mark.parametrize(("code", "kind"), [("AccessDenied", InputError), ("Internal", RunError)])
def test_an_object_that_was_not_deleted_is_reported(proxy, code, kind):
    backend = Store.from_environment().backend
    result = f"<DeleteResult><Error><Key>it</Key><Code>{code}</Code></Error></DeleteResult>"
    proxy.fail = lambda request: (200, result.encode())
    with pytest.raises(kind, match=f"cannot delete it .{code}"):
        backend.remove("it")
