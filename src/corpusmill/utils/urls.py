"""Recognizing URLs, and keeping their secrets out of messages, logs and MLflow."""

import re
from typing import Any

_URL_IN_TEXT = re.compile(r"\b[A-Za-z][\w+.-]*://\S+")
# It ends with its string literal, in which a quote is written twice.
_URL_IN_SQL = re.compile(r"\b[A-Za-z][\w+.-]*://(?:[^\s']|'')+")


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*(://|::)", location) is not None


def is_web_url(location: str) -> bool:
    return re.search(r"(^|::)https?://", location) is not None


def without_secrets(location: str) -> str:
    """A URL without its user, password and query. `hf://repo@revision` holds no secret."""
    if not is_url(location):
        return location
    # The name of a file in an archive may hold "@", "?" and "#", and is no secret.
    if member := re.fullmatch(r"((?:zip|tar)://.*?::)(.+)", location, re.DOTALL):
        return member[1] + without_secrets(member[2])
    location = _without_login(location)
    return re.sub(r"\?.*=.*" if not is_web_url(location) else r"[?#].*", "", location)


def _without_login(location: str) -> str:
    return re.sub(r"(?<!hf)://([^/]*|[^/:]*:(?!\d+/|:)[^:]*)@", "://", location)


def redact(text: str) -> str:
    return _URL_IN_TEXT.sub(lambda url: without_secrets(url[0]), text)


def redact_json(value: Any, key: str = "") -> Any:
    """Redact every text in `value`, which its parent has under `key`."""
    if isinstance(value, dict):
        return {name: redact_json(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [redact_json(inner) for inner in value]
    if not isinstance(value, str):
        return value
    if key == "sql":
        # A URL in SQL is a value that rows are compared with, so the part after its "?" stays.
        return _URL_IN_SQL.sub(lambda url: _without_login(url[0]), value)
    return redact(value)
