"""The process of `up`'s Prefect server. Its argument is a listening socket's descriptor."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from corpusmill.utils.environment import collect_garbage_rarely
from corpusmill.utils.lifeline import die_with_parent
from corpusmill.utils.loopback import HOST, serve


def own_pages_only(app: ASGIApp) -> ASGIApp:
    """Whoever can start a run can run code, and any page in a browser can call loopback.

    CORS alone would let through form posts, WebSockets and a foreign name that points here.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            own = f"http://{headers.get('host')}"
            if (
                urlsplit(own).hostname not in (HOST, "localhost")
                or headers.get("origin", own) != own
            ):
                refusal = PlainTextResponse("Only this server's own pages may call it.", 403)
                answer = refusal if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)

    return guarded


def main() -> None:
    die_with_parent()
    collect_garbage_rarely()
    from prefect.server.api.server import create_app

    serve(own_pages_only(create_app(final=True)))


if __name__ == "__main__":
    main()
