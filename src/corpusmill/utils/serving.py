"""Serving a web app on loopback: Prefect's, MLflow's or our own."""

import ipaddress
import socket
import sys
from functools import lru_cache
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose


def serve(app: ASGIApp) -> None:
    """Serve on the listening socket whose descriptor is the process's first argument."""
    config = uvicorn.Config(
        same_origin_only(app), log_level="warning", lifespan="on", timeout_graceful_shutdown=5
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


def same_origin_only(app: ASGIApp) -> ASGIApp:
    """Refuse requests from other web pages, to which a browser may add the stored password.

    CORS alone would let through form posts, WebSockets and DNS rebinding.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        handler = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            origin = f"http://{headers.get('host')}"
            if not _is_local(origin) or headers.get("origin", origin) != origin:
                refusal = PlainTextResponse("Only this server's own pages may call it.", 403)
                handler = refusal if scope["type"] == "http" else WebSocketClose()
        await handler(scope, receive, send)

    return guarded


@lru_cache(16)
def _is_local(origin: str) -> bool:
    try:
        host = urlsplit(origin).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
