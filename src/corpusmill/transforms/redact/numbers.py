"""Finding IBANs, card numbers and phone numbers.

Each is a run of groups that other numbers may adjoin, as an expiry date adjoins a card number. So
every group may start one, and the longest reading wins. A run has a bounded length, which keeps
the search linear.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import phonenumbers
from stdnum import iban, luhn

from corpusmill.transforms.redact import cues
from corpusmill.transforms.redact.items import Item, Kind

_START = r"(?<![A-Za-z0-9])(?<![0-9][.-])"
_IBAN_RUN = re.compile(
    r"(?<![A-Za-z0-9])(?=([A-Za-z]{2} ?[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}))", re.ASCII
)
_CARD_RUN = re.compile(rf"{_START}(?=([0-9](?:(?:[ \t.-]| - |  )?[0-9]){{11,18}}))")
_PHONE_RUN = re.compile(
    rf"{_START}(?=((?:\(?\+ ?|\( ?)?[0-9](?:(?:[ ./-]| [/-] | ?\)[ -]?|[ -]?\( ?)?[0-9]){{6,16}}))"
)
_GROUP = re.compile(r"[A-Za-z0-9]+")
_IBAN_END = re.compile(r"(?![A-Za-z0-9])")
_CARD_END = re.compile(r"(?![A-Za-z0-9]|[.-][0-9])")
_PHONE_END = re.compile(r"(?i: ?(?:x|ext\.?) ?[0-9]{1,6})?(?![A-Za-z0-9]|[.:-][0-9])")

# Visa, Mastercard, Mir, Discover, UnionPay and others; JCB; American Express; Diners Club.
_ISSUED = re.compile(
    r"(?:[456]\d|2[2-7]|35)\d{14}|(?:4\d|62)\d{17}|(?:3[47]\d\d|1800|2131)\d{11}|3[0689]\d{12}"
)
_CARD_GROUPS = re.compile(r"\d+|\d{4}(?:\D+\d{4}){2,3}(?:\D+\d{1,3})?|\d{4}\D+\d{6}\D+\d{4,5}")
_DATE = re.compile(
    r"(?<![\d./-])(?:(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d"
    r"|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)?\d\d)(?![\d.]|-\d\d(?![./]))"
    r"|^(?:19|20)\d\d ?[/-] ?(?:19|20)\d\d$|^[0-3]?\d [0-3]?\d (?:19|20)\d\d\b"
)
_DECIMAL = re.compile(r"[\d ]+\.\d\d?|0\.\d+")
_NORTH_AMERICAN = re.compile(r"(?:1[ .-]?)?(?:\( ?\d{3} ?\)[ -]?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_THOUSANDS_BEFORE = re.compile(r"(?<!\d)\d{1,3} \Z")
_CODE_BEFORE = re.compile(r"[A-Z]-\Z|#\Z")
_MIN_NATIONAL_DIGITS, _MAX_PHONE_DIGITS = 9, 15


def ibans(text: str) -> Iterator[Item]:
    def is_iban(start: int, end: int) -> bool:
        return bool(iban.is_valid(text[start:end], check_country=False))

    return _longest(text, _IBAN_RUN, _IBAN_END, "iban", is_iban)


def cards(text: str) -> Iterator[Item]:
    return _longest(text, _CARD_RUN, _CARD_END, "card", lambda *span: _is_card(text, *span))


def phones(text: str, regions: Sequence[str]) -> Iterator[Item]:
    def is_phone(start: int, end: int) -> bool:
        return _is_phone(text, start, end, regions)

    return _longest(text, _PHONE_RUN, _PHONE_END, "phone", is_phone)


def _longest(
    text: str,
    runs: re.Pattern[str],
    ending: re.Pattern[str],
    kind: Kind,
    accepts: Callable[[int, int], bool],
) -> Iterator[Item]:
    """For each run, its longest accepted beginning that `ending` follows."""
    covered = 0
    for run in runs.finditer(text):
        if run.start() < covered:
            continue
        for group in reversed(list(_GROUP.finditer(text, *run.span(1)))):
            tail = ending.match(text, group.end())
            if tail and accepts(run.start(), group.end()):
                covered = tail.end()
                yield Item(run.start(), covered, kind)
                break


def _digits(written: str) -> str:
    return "".join(filter(str.isdigit, written))


def _is_card(text: str, start: int, end: int) -> bool:
    """One number in ten passes the checksum, so the issuer or a word such as "card" must fit."""
    written = text[start:end]
    if not _CARD_GROUPS.fullmatch(written):
        return False
    digits = _digits(written)
    if len(digits) < 12 or text[start - 1 : start] == "+" or not luhn.is_valid(digits):
        return False
    if written == digits and cues.follows(cues.REFERENCE, text, start):
        return False
    return bool(_ISSUED.fullmatch(digits)) or cues.follows(cues.CARD, text, start)


def _is_phone(text: str, start: int, end: int, regions: Sequence[str]) -> bool:
    written = text[start:end]
    digits = _digits(written)
    if len(digits) < 7 or _DATE.search(written) or _DECIMAL.fullmatch(written):
        return False
    if "+" in written:
        return _is_international(written) and not cues.is_amount(text, start, end)
    is_likely = _looks_national(text, start, written, regions) or (
        len(digits) <= _MAX_PHONE_DIGITS and cues.follows(cues.PHONE, text, start)
    )
    return (
        is_likely
        and not cues.follows(cues.REFERENCE, text, start)
        and not cues.is_amount(text, start, end)
    )


def _is_international(written: str) -> bool:
    """The length must suit the country. Validity would miss ranges newer than the library."""
    number = _parsed(written, None)
    possible = phonenumbers.ValidationResult.IS_POSSIBLE
    return number is not None and phonenumbers.is_possible_number_with_reason(number) == possible


def _looks_national(text: str, start: int, written: str, regions: Sequence[str]) -> bool:
    """Whether it is a valid number in one of the regions, and is written like one."""
    digits = _digits(written)
    is_north_american = _NORTH_AMERICAN.fullmatch(written)
    has_area_code = written.startswith(("0", "("))
    if len(digits) < _MIN_NATIONAL_DIGITS or not (is_north_american or has_area_code):
        return False
    if cues.follows(_CODE_BEFORE, text, start):
        return False
    if written.replace(" ", "") == digits and cues.follows(_THOUSANDS_BEFORE, text, start):
        return False
    for region in regions:
        if not has_area_code and phonenumbers.country_code_for_region(region) != 1:
            continue
        number = _parsed(written, region)
        if number is None or not phonenumbers.is_valid_number(number):
            continue
        # Nearly any digits after a zero are some country's landline, so those must be grouped.
        is_mobile = phonenumbers.number_type(number) == phonenumbers.PhoneNumberType.MOBILE
        if written != digits or (is_mobile and not digits.startswith("00")):
            return True
    return False


def _parsed(written: str, region: str | None) -> phonenumbers.PhoneNumber | None:
    try:
        return phonenumbers.parse(written, region)
    except phonenumbers.NumberParseException:
        return None
