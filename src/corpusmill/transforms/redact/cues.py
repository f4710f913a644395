"""What the words beside a number say about it. A checksum or a length alone is weak evidence."""

import re

_WINDOW = 48
_CURRENCY = r"[$€£¥₹]|\b(?:usd|eur|gbp|chf|inr|jpy|dollars?|euros?|pounds?)\b"


def _ending_in(words: str, words_between: int) -> re.Pattern[str]:
    """No bracket may stand between, so that a marker such as [PHONE] is never a cue."""
    gap = r"[\s:.=?\"'-]"
    between = rf"(?:{gap}{{1,3}}[^\W\d_]{{1,10}}){{0,{words_between}}}"
    return re.compile(rf"(?<![^\W_])(?:{words}){between}(?:{gap}|#){{0,5}}\Z", re.IGNORECASE)


PHONE = _ending_in(
    r"(?:tele|cell|smart)?phone|tel|t[eé]l[eé](?:phone|fono?)|mobile?|cell|fax|handy|whatsapp|sms"
    r"|call(?:ed|ing)?|dial|(?:ring|text|reach|contact) (?:me|us|him|her)|my number",
    words_between=3,
)
CARD = _ending_in(r"card|cc|visa|mastercard|maestro|amex|(?:kredit)?karte|carte|tarjeta", 3)
IP = _ending_in(r"ip|ipv4|address|host|server|dns|gateway|ping", 2)
VERSION = _ending_in(r"v|ver|version|release|build|firmware|(?:upgrade|update)d?(?: to| from)?", 0)
REFERENCE = _ending_in(
    r"(?:order|invoice|ticket|tracking|ref|reference|transaction|serial|isbn|sku|booking)"
    r"(?:[ _]?(?:number|no|nr|id|code))?(?: is)?",
    words_between=0,
)
_CURRENCY_BEFORE = re.compile(rf"(?:{_CURRENCY}) ?\Z", re.IGNORECASE)
_CURRENCY_AFTER = re.compile(rf"(?:,\d\d)? ?(?:{_CURRENCY})(?! ?\d)", re.IGNORECASE)


def follows(cue: re.Pattern[str], text: str, start: int) -> bool:
    return bool(cue.search(text, max(start - _WINDOW, 0), start))


def is_amount(text: str, start: int, end: int) -> bool:
    return follows(_CURRENCY_BEFORE, text, start) or bool(_CURRENCY_AFTER.match(text, end))
