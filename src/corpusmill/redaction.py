"""Keeping secrets out of messages, logs and MLflow."""

import re

_URL = re.compile(r"\b[A-Za-z][A-Za-z0-9+.-]*://[^\s\"']+")


def redact(text: str) -> str:
    """`text` with the credentials and the query of every URL in it blanked out."""
    return _URL.sub(lambda url: _blank(url[0]), text)


def _blank(url: str) -> str:
    url = re.sub(r"(://)[^/]*@", r"\1***@", url)
    # A lone question mark is a glob's; with an equals sign after it, it starts a query.
    return re.sub(r"\?[^/]*=.*", "?***", url)
