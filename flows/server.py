"""A local Prefect server's process: python -m corpusmill.flows.server SOCKET_FD [--embedded]."""

import sys
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from corpusmill.flows.busy_database import retry_when_busy
from corpusmill.utils.environment import collect_garbage_rarely
from corpusmill.utils.lifeline import die_with_parent
from corpusmill.utils.loopback import HOST, serve


def same_origin_only(app: ASGIApp) -> ASGIApp:
    """Refuse requests from other web pages, which could start a run and so execute code.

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


def main() -> None:
    die_with_parent()
    collect_garbage_rarely()
    from prefect.server.api.server import create_app

    # An ephemeral server has no scheduler, so it starts none of the deployments in the database.
    app = create_app(ephemeral="--embedded" in sys.argv, final=True)
    serve(same_origin_only(retry_when_busy(app)))


if __name__ == "__main__":
    main()
