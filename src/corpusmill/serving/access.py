"""The listening socket, and the token that a client needs beyond loopback."""

import errno
import hashlib
import hmac
import ipaddress
import os
import re
import socket

from starlette.exceptions import HTTPException
from starlette.requests import Request

from corpusmill.utils.errors import InputError

TOKEN_VARIABLE = "CORPUSMILL_SERVE_TOKEN"
_TOKEN = re.compile(r"[!-~]{16,}")
_HOW_TO_SET = f"export {TOKEN_VARIABLE}=$(openssl rand -hex 24)"


class Token:
    """Comparing digests takes the same time whatever the guess, and whatever its length."""

    def __init__(self, secret: str) -> None:
        self._digest = hashlib.sha256(secret.encode()).digest()

    def is_in(self, authorization: str) -> bool:
        scheme, _, guess = authorization.partition(" ")
        digest = hashlib.sha256(guess.strip().encode()).digest()
        return hmac.compare_digest(digest, self._digest) and scheme.lower() == "bearer"


def token_from_environment() -> Token | None:
    # A secret that was made from a file often ends with a line break.
    secret = os.environ.get(TOKEN_VARIABLE, "").strip()
    if secret and not _TOKEN.fullmatch(secret):
        raise InputError(
            f"{TOKEN_VARIABLE} needs 16 or more ASCII characters, without spaces. For a random "
            f"one: {_HOW_TO_SET}"
        )
    return Token(secret) if secret else None


def has_token(token: Token | None, request: Request) -> bool:
    return token is None or token.is_in(request.headers.get("authorization", ""))


def require_token(token: Token | None, request: Request) -> None:
    if not has_token(token, request):
        message = "Send the server's token in the header `Authorization: Bearer TOKEN`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def listen(host: str, port: int, token: Token | None) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (socket.gaierror, UnicodeError):
        raise InputError(f"--host: '{host}' is not an address or a known name.") from None
    # A name may have both kinds of address, and more clients reach IPv4.
    family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    if not token and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(
            f"Other machines could reach {host}, so clients need a token. Set one first: "
            f"{_HOW_TO_SET}"
        )
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another with --port.") from None
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_on_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
