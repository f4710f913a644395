"""Serving Prefect's or MLflow's web app on loopback."""

import socket
import sys
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from corpusmill.utils.loopback import HOST


def serve(app: ASGIApp) -> None:
    """Serve on the listening socket whose descriptor is the process's first argument."""
    config = uvicorn.Config(
        _same_origin_only(app), log_level="warning", lifespan="on", timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


def _same_origin_only(app: ASGIApp) -> ASGIApp:
    """Refuse requests from other web pages, to which a browser may add the stored password.

    CORS alone would let through form posts, WebSockets and DNS rebinding.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        handler = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            origin = f"http://{headers.get('host')}"
            is_local = urlsplit(origin).hostname in (HOST, "localhost")
            if not is_local or headers.get("origin", origin) != origin:
                refusal = PlainTextResponse("Only this server's own pages may call it.", 403)
                handler = refusal if scope["type"] == "http" else WebSocketClose()
        await handler(scope, receive, send)

    return guarded
