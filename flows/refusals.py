"""Turns a Prefect server that refuses us, or does not answer, into a message with the cure."""

from collections.abc import Iterator
from contextlib import contextmanager

from corpusmill.utils.errors import RunError
from corpusmill.utils.urls import redact


@contextmanager
def reporting_refusal() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if message := _explanation(error):
            raise RunError(message) from None
        raise


def _explanation(error: BaseException) -> str | None:
    from prefect.exceptions import PrefectHTTPStatusError
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    address = redact(settings.api.url or "")
    # Prefect's client wraps the errors of its first request, which asks for the server's version.
    is_unreachable = isinstance(error, RuntimeError) and "Failed to reach API" in str(error)
    cause = error.__cause__ if is_unreachable else error
    status = cause.response.status_code if isinstance(cause, PrefectHTTPStatusError) else None
    if status in (401, 403) and settings.connected_to_cloud:
        # Prefect's client sends the password instead of the key if it has both.
        unset = ", and unset PREFECT_API_AUTH_STRING" if settings.api.auth_string else ""
        return (
            f"Prefect Cloud refused the request (HTTP {status}). "
            f"Set PREFECT_API_KEY to a valid key for the workspace at {address}{unset}."
        )
    if status in (401, 403):
        return (
            f"Prefect at {address} refused the request (HTTP {status}). "
            "Set PREFECT_API_AUTH_STRING to that server's USER:PASSWORD."
        )
    if is_unreachable:
        return f"Prefect at {address} does not answer. Start it, or correct PREFECT_API_URL."
    return None
