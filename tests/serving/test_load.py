"""Batching and the limits. The model is held on one request while others arrive."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from serving.lab import serving, until


@contextmanager
def model_held(trap, client):
    """Yields a function that starts a request, and returns once its inputs are in the queue."""
    with ThreadPoolExecutor(8) as pool:

        def enqueue(*inputs, **options):
            queued = client.metric("queued_inputs") + len(inputs)
            reply = pool.submit(client.predict, *inputs, **options)
            until(lambda: client.metric("queued_inputs") == queued)
            return reply

        try:
            pool.submit(client.predict, "wait")
            until(trap.batches)
            yield enqueue
        finally:
            trap.open()


def connect(client, start=b""):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), 240)
    connection.sendall(start)
    return connection


def head(length):
    return f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def labels(reply):
    return [each.get("prediction") for each in reply.result().json()["predictions"]]


def test_waiting_requests_share_a_batch_and_a_large_one_takes_turns(trap):
    with serving(trap.export, batch=4) as client, model_held(trap, client) as enqueue:
        large, small = enqueue(*["dog"] * 8, "plum"), enqueue("saw")
        other = enqueue("pear", probabilities=True)
    assert trap.batches() == [
        ["wait"],
        ["dog", "saw", "dog", "dog"],
        ["pear"],
        ["dog"] * 4,
        ["dog", "plum"],
    ]
    assert (labels(large), labels(small)) == ([*["animal"] * 8, "fruit"], ["tool"])
    assert "probabilities" in other.result().text and "probabilities" not in small.result().text


def test_an_input_that_fails_its_batch_fails_no_other_request(trap):
    with serving(trap.export) as client, model_held(trap, client) as enqueue:
        replies = [enqueue("dog"), enqueue("boom"), enqueue("saw")]
    assert trap.batches()[1] == ["dog", "boom", "saw"]
    assert list(map(labels, replies)) == [["animal"], [None], ["tool"]]
    assert "dog" not in replies[1].result().text


def test_a_full_queue_refuses_at_once_and_a_client_that_leaves_frees_its_place(trap):
    with serving(trap.export, queue=3) as client:
        with model_held(trap, client) as enqueue:
            body = json.dumps({"inputs": ["left", "left"]}).encode()
            with connect(client, head(len(body)) + body):
                until(lambda: client.metric("queued_inputs") == 2)
                refused = client.predict("dog", "dog")
                assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
                enqueue("saw")
                with connect(client, head(100)) as unsent:
                    assert b" 429 " in unsent.recv(100)
            until(lambda: client.metric("queued_inputs") == 1)
            enqueue("dog", "dog")
        assert trap.batches() == [["wait"], ["saw", "dog", "dog"]]
        assert client.metric("inputs_total", outcome="dropped") == 2
        assert client.metric("requests_total", status="429") == 2
        assert client.predict(*["dog"] * 5).is_success  # It could never fit beside another.


def test_a_request_that_is_too_large_is_refused_before_its_end(classifier):
    with serving(classifier, body_bytes=100, inputs=2) as client:
        assert [client.predict(*["dog"] * count).status_code for count in (2, 3)] == [200, 413]
        assert "100 bytes" in client.predict("dog " * 1_000_000).json()["error"]
        chunked = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n"
        for start in (head(101), chunked + b"65\r\n" + b" " * 101):
            with connect(client, start) as connection:
                assert b" 413 " in connection.recv(100)
        assert client.post("/predict", content=iter([b'{"inputs":', b'["dog"]}'])).is_success


def test_a_stalled_upload_is_closed_and_a_slow_answer_is_not(trap):
    with serving(trap.export, upload_seconds=1) as client:
        with model_held(trap, client) as enqueue:
            slow = enqueue("dog")
            starts = [b"", b"POST /predict HTTP/1.1\r\nHo", head(50) + b"{", head(10**9) + b"{"]
            statuses = []
            for connection in [connect(client, start) for start in starts]:
                with connection, connection.makefile("rb") as stream:
                    statuses.append(stream.read()[9:12])  # This reads until the server closes.
        assert statuses == [b"", b"408", b"408", b"413"]
        assert labels(slow) == ["animal"]


def test_headers_are_limited_even_if_they_arrive_at_once(onnx_classifier):
    with serving(onnx_classifier) as client:
        replies = [client.get("/health", headers={"Long": "a" * n}) for n in (60_000, 70_000)]
        assert [reply.status_code for reply in replies] == [200, 431]
        assert client.predict("my dog " * 20_000).is_success
