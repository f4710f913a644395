"""Repeats a request that Prefect's server refused because SQLite was busy.

SQLite fails at once when a transaction that has read wants to write during another's write.
Prefect rolls back and answers 503. Its Python client tries again, but its web pages do not, so a
click on Submit or Retry would be lost.
"""

import asyncio

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.5, 1, 1, 2, 2, 4)


def retry_when_busy(app: ASGIApp) -> ASGIApp:
    async def retrying(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        request = [await receive()]
        while request[-1].get("more_body"):
            request.append(await receive())
        for delay in _RETRY_DELAYS:
            if await _answer_unless_busy(app, dict(scope), _replay(request, receive), send):
                return
            await asyncio.sleep(delay)
        await app(scope, _replay(request, receive), send)

    return retrying


async def _answer_unless_busy(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    """Pass the app's response on and return True, or drop a 503 and return False."""
    busy = False

    async def send_unless_busy(message: Message) -> None:
        nonlocal busy
        busy = busy or message.get("status") == 503
        if not busy:
            await send(message)

    try:
        await app(scope, receive, send_unless_busy)
    except Exception:
        # Starlette raises the database's error again after it has sent the 503.
        if not busy:
            raise
    return not busy


def _replay(request: list[Message], receive: Receive) -> Receive:
    """A `receive` that gives the messages of `request` first."""
    unread = list(request)

    async def replayed() -> Message:
        return unread.pop(0) if unread else await receive()

    return replayed
