"""Webhook messages about verdicts and failures."""

import logging
import os
import time
from typing import Any
from uuid import uuid4

import httpx

from corpusmill.recipe import Recipe
from corpusmill.steps.register import Registration
from corpusmill.tasks.links import prefect_page
from corpusmill.utils.urls import redact_json

logger = logging.getLogger(__name__)

FORMAT = 1

_SECONDS_TO_ANSWER = 10
_RETRY_DELAYS = (1, 2, 4, 8, 16, 32)
_TEMPORARY_REFUSALS = (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS)


def webhook_url() -> str | None:
    return os.environ.get("CORPUSMILL_WEBHOOK") or None


def notify_verdict(
    recipe: Recipe, registration: Registration, flow_run_id: str, mlflow_run_id: str
) -> None:
    """Send `promoted`, `rejected` or `pinned`. A model that is live already is no news."""
    if registration.outcome != "unchanged":
        notify(
            registration.outcome,
            recipe.name,
            flow_run_id,
            registration.headline,
            version=registration.version,
            reason=registration.reason,
            mlflow_run_id=mlflow_run_id,
        )


def notify(
    event: str, recipe: str | None, flow_run_id: object, headline: str, **details: Any
) -> None:
    """POST to CORPUSMILL_WEBHOOK, if it is set, with retries. This never raises.

    Chat services show `text` and act on its markup, so it holds nothing from the data.
    """
    if not (url := webhook_url()):
        return
    try:
        page = prefect_page("flow-run", flow_run_id) if flow_run_id else None
        text = f"{recipe or 'corpusmill'}: {headline} {page or ''}".strip()
        message = {"event": event, "recipe": recipe, "text": text, "prefect_url": page, **details}
        # A retry after a timeout may repeat a message, which the receiver can tell by its id.
        _post_with_retries(url, {"format": FORMAT, "id": str(uuid4()), **redact_json(message)})
    except Exception as error:
        logger.warning("The webhook failed: %s. It was not told of `%s`.", _cause(error), event)


def _post_with_retries(url: str, body: dict[str, Any]) -> None:
    for delay in (*_RETRY_DELAYS, None):
        try:
            httpx.post(url, json=body, timeout=_SECONDS_TO_ANSWER).raise_for_status()
            return
        except httpx.HTTPError as error:
            if delay is None or not _is_temporary(error):
                raise
            logger.info("The webhook failed: %s. Trying again in %d s.", _cause(error), delay)
            time.sleep(delay)


def _is_temporary(error: httpx.HTTPError) -> bool:
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code in _TEMPORARY_REFUSALS
    return not isinstance(error, httpx.UnsupportedProtocol)


def _cause(error: Exception) -> str:
    """The status or the type of error. Its text would show the URL, which is a secret."""
    if isinstance(error, httpx.HTTPStatusError):
        return str(error.response.status_code)
    return type(error).__name__
