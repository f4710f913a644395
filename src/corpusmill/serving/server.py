"""Starting the server, and stopping it without losing a request."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp

from corpusmill.api.trained_model import no_folder_error
from corpusmill.inference import predictor
from corpusmill.serving.access import is_on_loopback, listen, token_from_environment, url_of
from corpusmill.serving.app import create_app
from corpusmill.serving.batching import Batcher
from corpusmill.serving.connections import DeadlineProtocol
from corpusmill.serving.following import Follower
from corpusmill.serving.limits import Limits
from corpusmill.serving.metrics import Metrics
from corpusmill.serving.source import Source
from corpusmill.serving.versions import Versions
from corpusmill.utils.errors import InputError
from corpusmill.utils.serving import same_origin_only

# Longer than a load balancer's usual 60, so that we never close a connection that it is reusing.
_KEEP_ALIVE_SECONDS = 75
SECONDS_TO_FINISH = 120


class Server(NamedTuple):
    source: Source
    listener: socket.socket
    web: uvicorn.Server

    @property
    def url(self) -> str:
        return url_of(self.listener)

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM, and then finish the accepted requests."""
        self.web.run([self.listener])


@contextmanager
def open_server(
    model: str, host: str, port: int, runtime: str | None, limits: Limits
) -> Iterator[Server]:
    """Take the port, and then load the model."""
    token = token_from_environment()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port, token))
        metrics = Metrics()
        source = _open_source(model, runtime, metrics)
        stack.callback(source.stop)
        versions = Versions(source, runtime, limits, metrics)
        stack.callback(versions.stop)
        batcher = Batcher(limits, metrics)
        stack.callback(batcher.stop)
        app = create_app(source, versions, batcher, limits, metrics, token)
        if is_on_loopback(listener):
            app = same_origin_only(app)
        yield Server(source, listener, uvicorn.Server(_uvicorn_config(app, limits)))


def _uvicorn_config(app: ASGIApp, limits: Limits) -> uvicorn.Config:
    protocol: Any = partial(DeadlineProtocol, upload_seconds=limits.upload_seconds)
    return uvicorn.Config(
        app,
        http=protocol,
        ws="none",
        lifespan="off",
        access_log=False,  # A URL's query may hold text.
        log_config=None,  # Its own would close every log handler of the process.
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SECONDS_TO_FINISH,
    )


def _open_source(model: str, runtime: str | None, metrics: Metrics) -> Source:
    if not model:  # As a path, it would be the current folder.
        raise InputError("MODEL is empty. Give an export's folder, NAME@ALIAS or NAME@3.")
    if Path(model).is_dir():
        return Source.of_folder(model, runtime)
    if "@" not in model:
        raise no_folder_error(model)
    return Follower(model, runtime, metrics)


def configure_process() -> None:
    """Settings for a process that only serves."""
    # It would warn for each batch with a cut input. The answer and the metrics say so instead.
    predictor.logger.setLevel(logging.ERROR)
    # A batch is too small to be worth waking the tokenizer's threads.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    # While a version loads, that thread holds the interpreter for this long at a time.
    sys.setswitchinterval(0.001)
