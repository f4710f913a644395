"""A real HTTP server on loopback that stands for a chat service's incoming webhook."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Receiver:
    def __init__(self, url):
        self.url = url
        self.attempts = []
        self.accepted = []

    def about(self, recipe):
        return [message for message in self.accepted if message["recipe"] == recipe]


@contextmanager
def webhook_receiver(*refusals):
    """Answers each message's first attempts with the statuses `refusals`. None hangs up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/json"
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            earlier = receiver.attempts.count(message)
            receiver.attempts.append(message)
            if earlier >= len(refusals):
                receiver.accepted.append(message)
                self.send_response(200)
                self.end_headers()
            elif refusals[earlier]:
                self.send_error(refusals[earlier])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        # The path is the secret, as in Slack's addresses.
        receiver = Receiver(f"http://127.0.0.1:{server.server_port}/hunter2")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield receiver
        finally:
            server.shutdown()
