"""Finding e-mail and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

import regex

from corpusmill.data.words import UNSPACED_SCRIPTS
from corpusmill.transforms.redact import cues
from corpusmill.transforms.redact.items import Item

# In a script without spaces, the words around an address would otherwise be taken for part of it.
_LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]"
_MAILBOX = regex.compile(rf"[{_LETTER}0-9_][{_LETTER}0-9_.%+'-]{{0,127}}", regex.V1 | regex.REVERSE)
# Also as a URL and as HTML write it.
_AT = re.compile(r"@|%40|&#0?64;")
_IMAGE_FILE = r"[0-9]x\.(?i:png|jpe?g|gif|svg|webp|avif)\b"  # Such as "logo@2x.png".
_DOMAIN = regex.compile(
    rf"(?!{_IMAGE_FILE})(?:[{_LETTER}0-9-]{{1,63}}+\.){{1,8}}"
    rf"(?:xn--[a-z0-9-]{{1,59}}|{_LETTER}{{2,63}})",
    regex.V1,
)
_IPV4 = re.compile(r"(?<!\w)(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\w|\.\d)", re.ASCII)
_IPV6 = re.compile(
    r"(?<!\w)(?:[0-9a-f]{1,4}|(?=::))(?:::?[0-9a-f]{1,4}){2,7}(?:(?:\.\d{1,3}){3}|::)?(?!\w|:\w)"
    r"|(?<!\w)[0-9a-f]{4}::[0-9a-f]{1,4}(?!\w|:\w)",
    re.ASCII | re.IGNORECASE,
)
_PRODUCT = re.compile(r"(?<![\w./])[A-Z][A-Za-z]+/\Z|[=<>~]=\Z")
_LARGEST_VERSION_PART = 19


def emails(text: str) -> Iterator[Item]:
    end = 0
    for at in _AT.finditer(text):
        domain = _DOMAIN.match(text, at.end())
        if domain and (mailbox := _MAILBOX.match(text, end, at.start())):
            end = domain.end()
            yield Item(mailbox.start(), end, "email")


def ipv4_addresses(text: str) -> Iterator[Item]:
    for match in _IPV4.finditer(text):
        parts = [int(part) for part in match[0].split(".")]
        if max(parts) > 255 or cues.is_amount(text, *match.span()):
            continue
        if not _is_version(text, match.start(), parts):
            yield Item(*match.span(), "ip")


def _is_version(text: str, start: int, parts: list[int]) -> bool:
    """Such as "version 3.120.0.1", "Chrome/120.0.0.0" or a bare "2.0.0.11"."""
    if cues.follows(cues.VERSION, text, start) or cues.follows(_PRODUCT, text, start):
        return True
    is_small = max(parts) <= _LARGEST_VERSION_PART and parts[0] != 10
    return is_small and not cues.follows(cues.IP, text, start)


def ipv6_addresses(text: str) -> Iterator[Item]:
    if text.count(":") < 2:
        return
    for match in _IPV6.finditer(text):
        # Code such as `x[1::2]` or `dead::beef` is a valid address too.
        if not re.search(r"\w{3}", match[0]) or not re.search(r"\d", match[0]):
            continue
        try:
            ipaddress.IPv6Address(match[0])
        except ValueError:
            continue
        yield Item(*match.span(), "ip")
