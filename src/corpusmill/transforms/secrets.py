"""Finds credentials among a transform's options, which are saved with the model as plain text."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import SecretBytes, SecretStr

# Not a bare "token" or "key", which in a transform is usually a piece of text.
_SECRET_NAME = re.compile(
    r"(?i)((hub|hf|auth|access|api|bearer|secret)[_-]?(token|key)|password|secret|authorization)$"
)
_URL_WITH_PASSWORD = re.compile(r"[A-Za-z][\w+.-]*://[^\s/:@]*:(?P<password>[^\s/@\\]+)@")
# A transform that masks secrets has options such as `password: "<password>"`.
_PLACEHOLDER = re.compile(r"\$?[<\[{(｟].*[>\]})｠]|[\W_]*|[\WA-Z_]+|__\w+__|[xX]+")
_WORDS = re.compile(r"(?:[^\W\d_]|[ '-])+")


def secret_options(options: Any, name: str = "") -> Iterator[str]:
    """The dotted names of the options that hold a password, a token or a key."""
    if isinstance(options, dict):
        for key, value in options.items():
            yield from secret_options(value, f"{name}.{key}".removeprefix("."))
    elif isinstance(options, list | tuple):
        for value in options:
            yield from secret_options(value, name)
    elif _is_secret(name, options):
        yield name


def _is_secret(name: str, value: Any) -> bool:
    if isinstance(value, SecretStr | SecretBytes):
        return bool(value.get_secret_value())
    if not isinstance(value, str):
        return False
    if url := _URL_WITH_PASSWORD.match(value):
        return not _PLACEHOLDER.fullmatch(url["password"])
    # A mapping may be a glossary, as in `words: {password: Passwort}`.
    is_glossary_entry = "." in name and _WORDS.fullmatch(value)
    return bool(_SECRET_NAME.search(name)) and not (
        is_glossary_entry or _PLACEHOLDER.fullmatch(value)
    )
