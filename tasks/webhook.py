"""Webhook notifications about promotions and failures."""

import logging
import os
from typing import Any

import httpx

from corpusmill.tasks.links import prefect_page
from corpusmill.utils.urls import redact_json

logger = logging.getLogger(__name__)

_FORMAT = 1
_SECONDS_TO_ANSWER = 10


def notify(event: str, recipe: str, flow_run_id: object, headline: str, **details: Any) -> None:
    """POST to CORPUSMILL_WEBHOOK, if it is set. This never raises.

    Chat services show `text` and act on its markup, so it holds nothing from the data.
    """
    if not (url := os.environ.get("CORPUSMILL_WEBHOOK")):
        return
    try:
        page = prefect_page("flow-run", flow_run_id)
        text = f"{recipe}: {headline} {page or ''}".strip()
        message = {"event": event, "recipe": recipe, "text": text, "prefect_url": page, **details}
        body = {"format": _FORMAT, **redact_json(message)}
        httpx.post(url, json=body, timeout=_SECONDS_TO_ANSWER).raise_for_status()
    except Exception as error:
        # The URL is a secret, and the error's text holds it.
        status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None
        logger.warning("The webhook failed: %s.", status or type(error).__name__)
