"""A quick check that MLflow answers, before calls that a run can do without.

MLflow's client waits for minutes when a server hangs or a database is down.
"""

import socket
from urllib.parse import urlsplit

from corpusmill.tracking.connection import mlflow_address, registry_uri, tracking_uri
from corpusmill.utils.errors import RunError
from corpusmill.utils.loopback import stack_server

_TIMEOUT_SECONDS = 10
_DATABASE_PORTS = {"postgresql": 5432, "mysql": 3306, "mssql": 1433}


def check_reachable() -> None:
    if not all(map(_may_answer, {tracking_uri(), registry_uri()})):
        raise unreachable_error()


def unreachable_error() -> RunError:
    return RunError(f"MLflow at {mlflow_address()} does not answer.")


def _may_answer(uri: str) -> bool:
    """False only if it is known not to. `up` restarts its own server."""
    if uri.startswith("http"):
        return bool(stack_server(uri)) or _server_answers(uri)
    try:
        parts = urlsplit(uri)
        default_port = _DATABASE_PORTS.get(parts.scheme.partition("+")[0])
        if default_port and parts.hostname:
            address = (parts.hostname, parts.port or default_port)
            socket.create_connection(address, _TIMEOUT_SECONDS).close()
    except OSError:
        return False
    except ValueError:
        pass  # The database's own driver reads more forms of address.
    return True


def _server_answers(uri: str) -> bool:
    import httpx

    try:
        httpx.get(f"{uri.rstrip('/')}/health", timeout=_TIMEOUT_SECONDS)
    except httpx.TransportError as error:
        return "SSL" in str(error)  # Only MLflow's client has the certificate settings.
    return True
