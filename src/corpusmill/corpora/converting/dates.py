"""Reading dates however they are spelled. One without a time zone counts as UTC.

A date such as 03/04/2026 has several readings. All are kept, as only the whole column can decide.
"""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa

from corpusmill.corpora.converting.values import RowError

DATE_LIBRARIES = ("python-dateutil", "dateparser")
ORDERS = ("day_first", "month_first", "year_first")
DATES = pa.struct([("separator", pa.string()), *((order, pa.int64()) for order in ORDERS)])
"""Microseconds since 1970 in each order of the fields, or null where that gives no date.

The separator is empty for a spelling that has only one order.
"""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_Readings = tuple[str, int | None, int | None, int | None]
_THREE_NUMBERS = re.compile(r"(?<![\d:.+/-])(\d\d?)([./ -]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])\.?")
_YEAR_FIRST = re.compile(r"(\d{4})([./ -]) ?(\d\d?)\2 ?(\d\d?)(?!\d)\.?")
_NUMBER = re.compile(r"\d+([.,]\d+)?([eE]\+?\d+)?")
_WORD = re.compile(r"[^\W\d]{3,}|[^\x00-\x7f]")
# A time after the date that is written 18.30 or 18.30.00, as in Oracle and in Finland.
_DOTTED_TIME = re.compile(r"([^:]*\d,? +)(\d\d?\.\d\d(?:\.\d\d)?)((?:\.\d+)?(?: .*)?)")
_ZONE_NAME = re.compile(r"(.*?)[ \[]([A-Z][a-z]+(?:/[A-Z][\w+-]+)+)\]?")
_DIGITS_ONLY = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# The range of a plain number, the seconds in its unit, and its value on 1 January 1970.
_COUNTS = (
    (2e4, 8e4, 86_400, 25_569),  # Excel's days
    (2.4e6, 2.5e6, 86_400, 2_440_587.5),  # Julian days, as in SQLite
    *((1e8 * scale, 1e10 * scale, 1 / scale, 0) for scale in (1, 1e3, 1e6, 1e9)),  # Unix time
)
_MAX_CHARACTERS = 100
# A time of day is parsed after this date, whose day no parser can take for a month.
_ANY_DAY = date(2000, 1, 15)


def read_dates(cells: pa.Array, kept: pa.Array, name: str) -> pa.Array:
    """Texts as `DATES`. Raises RowError for a kept row whose date is missing or unreadable."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):  # Arrow is far quicker, if the whole batch is in ISO 8601.
            times = cells.cast(kind).cast(pa.int64())
            columns = [pa.repeat("", len(cells)), *[times] * len(ORDERS)]
            return pa.StructArray.from_arrays(columns, fields=list(DATES))
    dates: list[_Readings | None] = [None] * len(cells)
    texts = cells.to_pylist()
    for index in np.flatnonzero(kept).tolist():
        text = " ".join(texts[index].split())  # Spreadsheets put a no-break space before PM.
        dates[index] = _readings(text) if len(text) <= _MAX_CHARACTERS else None
        if dates[index] is None:
            found = f"holds {text!r:.80}, which is no date" if text else "is empty"
            raise RowError(
                index,
                f"'{name}' {found}, and `holdout.by_time` needs a date in every row. Write one "
                "such as 2026-12-31 or 2026-12-31T09:30:00+01:00, or leave the row out.",
            )
    return pa.array(dates, DATES)


@lru_cache(4096)
def _readings(text: str) -> _Readings | None:
    text, zone = _split_zone_name(text)
    if dotted := _DOTTED_TIME.fullmatch(text):
        text = dotted[1] + dotted[2].replace(".", ":") + dotted[3]
    if found := _YEAR_FIRST.match(text):
        year, _, month, day = found.groups()
        moment = _with_time(year, month, day, text[found.end() :])
    elif found := _THREE_NUMBERS.search(text):
        return _in_each_order(found, zone)
    elif _NUMBER.fullmatch(text):
        moment = _from_number(text)
    else:
        moment = _from_words(text)
    time = _microseconds(moment, zone)
    return None if time is None else ("", time, time, time)


def _split_zone_name(text: str) -> tuple[str, tzinfo]:
    """The text without a name such as Europe/Berlin at its end, and that zone or else UTC."""
    if found := _ZONE_NAME.fullmatch(text):
        with suppress(ZoneInfoNotFoundError, OSError):
            return found[1], ZoneInfo(found[2])
    return text, UTC


def _in_each_order(found: re.Match[str], zone: tzinfo) -> _Readings | None:
    first, separator, second, last = found.groups()
    rest = f"{found.string[: found.start()]} {found.string[found.end() :]}"
    by_day = _microseconds(_with_time(last, second, first, rest), zone)
    by_month = _microseconds(_with_time(last, first, second, rest), zone)
    if by_day is None and by_month is None:
        return None
    by_year = None
    if len(first) == len(last) == 2:
        by_year = _microseconds(_with_time(first, second, last, rest), zone)
    return separator, by_day, by_month, by_year


def _microseconds(moment: datetime | None, zone: tzinfo) -> int | None:
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or zone) - EPOCH) // timedelta(microseconds=1)


def _with_time(year: str, month: str, day: str, rest: str) -> datetime | None:
    """`rest` is what else the text has: a time of day, a zone or a weekday."""
    try:
        full_year = int(year) if len(year) == 4 else datetime.strptime(year, "%y").year
        days_later = date(full_year, int(month), int(day)) - _ANY_DAY
        moment = _on_any_day(rest)
        return moment + days_later if moment else None
    except (ValueError, OverflowError):
        return None


@lru_cache(86_400)
def _on_any_day(time_of_day: str) -> datetime | None:
    """Apart from its date, a time of day recurs, so the slow parsers see few texts."""
    time_of_day = re.sub(r"^[T_](?=\d)", "", time_of_day.strip(" ,"))
    moment = _from_words(f"{_ANY_DAY} {time_of_day}".strip())
    # Conversion to UTC may give the day before or after. Any other comes from a second date.
    return moment if moment and abs((moment.date() - _ANY_DAY).days) <= 1 else None


def _from_number(text: str) -> datetime | None:
    if text.isdecimal() and len(text) in _DIGITS_ONLY and text.startswith(("19", "20")):
        with suppress(ValueError):
            return datetime.strptime(text, _DIGITS_ONLY[len(text)])
    number = float(text.replace(",", "."))
    for low, high, seconds, at_epoch in _COUNTS:
        if low <= number < high:
            return EPOCH + timedelta(seconds=round((number - at_epoch) * seconds, 3))
    return None


def _from_words(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    if not (_WORD.search(text) or re.search(r"\d{4}", text)):
        return None
    return _in_english(text) or _in_any_language(text)


def _in_english(text: str) -> datetime | None:
    from dateutil import parser

    # dateutil would take GMT+0100, as JavaScript writes it, to be an hour behind.
    text = re.sub(r"(GMT|UTC)(?=[+-])|\(.*\)$|(?<=[+-]\d{4}) [A-Z]+$", "", text)
    text = re.sub(r"(?<=\d{4}):", " ", text)  # As in a web server's 31/Dec/2026:18:00:00.
    try:
        # It guesses what the text leaves open, so it is asked twice with different guesses.
        first: datetime = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)
        second = parser.parse(
            text, default=datetime(2004, 3, 1), tzinfos=_zone, dayfirst=not text[:4].isdecimal()
        )
    except (ValueError, OverflowError):
        return None
    return first if first == second else None


@lru_cache
def _zone(abbreviation: str | None, offset: int | None) -> timezone | None:
    """dateutil knows only this machine's own abbreviations, and dateparser knows them all."""
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if abbreviation is None:
        return None
    if abbreviation == "IST":  # Nearly always India's, but dateparser takes it for Israel's.
        return timezone(timedelta(hours=5, minutes=30))
    import dateparser

    moment = dateparser.parse(f"{_ANY_DAY} 12:00 {abbreviation}", languages=["en"])
    if moment is None or moment.tzinfo is None:
        raise ValueError(f"{abbreviation} is no time zone.")
    return timezone(moment.utcoffset())


def _in_any_language(text: str) -> datetime | None:
    if not (_WORD.search(text) and re.search(r"\d{4}", text)):
        return None
    import dateparser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "TIMEZONE": "UTC"}
    moment: datetime | None = dateparser.parse(text, settings=settings)
    return moment
