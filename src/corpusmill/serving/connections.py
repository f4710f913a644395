"""A deadline for each upload. uvicorn has none, and no limit on the size of headers either."""

import asyncio
import json
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_HEADER_BYTES = 64 * 1024
_PIECE_BYTES = 8 * 1024


class DeadlineProtocol(HttpToolsProtocol):
    """Closes a connection that takes longer than `upload_seconds` to send a request."""

    def __init__(self, *, upload_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._upload_seconds = upload_seconds
        self._timer: asyncio.TimerHandle | None = None
        self._in_request = False
        self._header_bytes: int | None = None
        """None unless the headers are being read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # The parser does not say where the headers end, and one read can be larger than the limit.
        for start in range(0, len(data), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            super().data_received(piece)
            if self._header_bytes is not None:
                self._header_bytes += len(piece)
            if (self._header_bytes or 0) >= _HEADER_BYTES:
                self._refuse("431 Request Header Fields Too Large", "The headers are too large.")
            if self.transport.is_closing():
                return

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_request, self._header_bytes = True, 0
        self._start_timer()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._in_request = False
        # After an early refusal, the rest of the body has cancelled uvicorn's keep-alive timer.
        if self.cycle.response_complete:
            self._start_timer()
        else:
            self._stop_timer()

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(self._upload_seconds, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        if self.pipeline:  # We stopped reading, because an earlier request is not answered yet.
            self._start_timer()
        elif self._in_request and (
            self._header_bytes is not None or not self.cycle.response_started
        ):
            message = f"The request did not arrive within {self._upload_seconds} seconds."
            self._refuse("408 Request Timeout", message)
        else:
            self.transport.close()

    def _refuse(self, status: str, message: str) -> None:
        if self.transport.is_closing():
            return
        body = json.dumps({"error": message})
        headers = f"content-type: application/json\r\ncontent-length: {len(body)}"
        self.transport.write(
            f"HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{body}".encode()
        )
        self.transport.close()
