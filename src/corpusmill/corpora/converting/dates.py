"""Reading dates however they are spelled. One without a time zone counts as UTC.

A date such as 03/04/2026 has several readings. All are kept, as only the whole column can decide.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
_NUMBER = re.compile(r"\d+(\.\d+)?([eE]\+?\d+)?")
_WORD = re.compile(r"[^\W\d]{3,}|[^\x00-\x7f]")
_DIGITS_ONLY = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# The range of a plain number, the seconds in its unit, and its value on 1 January 1970.
_COUNTS = (
    (2e4, 8e4, 86_400, 25_569),  # Excel's days
    (2.4e6, 2.5e6, 86_400, 2_440_587.5),  # Julian days, as in SQLite
    *((1e8 * scale, 1e10 * scale, 1 / scale, 0) for scale in (1, 1e3, 1e6, 1e9)),  # Unix time
)
_ZONE_HOURS = {
    **{"UTC": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}


def read_dates(cells: pa.Array, kept: pa.Array, name: str) -> pa.Array:
    """Texts as `DATES`. Raises RowError for a kept row whose date is missing or unreadable."""
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):  # Arrow is far quicker, if the whole batch is in ISO 8601.
            times = cells.cast(kind).cast(pa.int64())
            columns = [pa.repeat("", len(cells)), *[times] * len(ORDERS)]
            return pa.StructArray.from_arrays(columns, fields=list(DATES))
    dates: list[_Readings | None] = [None] * len(cells)
    texts = pc.utf8_trim_whitespace(cells).to_pylist()
    for index in np.flatnonzero(kept).tolist():
        dates[index] = _readings(texts[index])
        if dates[index] is None:
            found = f"holds {texts[index]!r:.80}, which is no date" if texts[index] else "is empty"
            raise RowError(
                index,
                f"'{name}' {found}, and `holdout.by_time` needs a date in every row. Write one "
                "such as 2026-12-31 or 2026-12-31T09:30:00+01:00, or leave the row out.",
            )
    return pa.array(dates, DATES)


@lru_cache(4096)
def _readings(text: str) -> _Readings | None:
    if found := _YEAR_FIRST.match(text):
        year, _, month, day = found.groups()
        time = _microseconds(_with_time(year, month, day, text[found.end() :]))
    elif found := _THREE_NUMBERS.search(text):
        first, separator, second, last = found.groups()
        rest = f"{text[: found.start()]} {text[found.end() :]}"
        by_day = _microseconds(_with_time(last, second, first, rest))
        by_month = _microseconds(_with_time(last, first, second, rest))
        by_year = None
        if len(first) == len(last) == 2:
            by_year = _microseconds(_with_time(first, second, last, rest))
        is_date = by_day is not None or by_month is not None
        return (separator, by_day, by_month, by_year) if is_date else None
    else:
        time = _microseconds(_from_number(text) if _NUMBER.fullmatch(text) else _from_words(text))
    return None if time is None else ("", time, time, time)


def _microseconds(moment: datetime | None) -> int | None:
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def _with_time(year: str, month: str, day: str, rest: str) -> datetime | None:
    """`rest` is what else the text has: a time of day, a zone or a weekday."""
    try:
        full_year = int(year) if len(year) == 4 else datetime.strptime(year, "%y").year
        date = datetime(full_year, int(month), int(day)).date()
    except ValueError:
        return None
    text = f"{date} {rest.strip().removeprefix('T').strip(' ,')}".strip()
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    moment = _in_english(text)
    return moment if moment and moment.date() == date else None


def _from_number(text: str) -> datetime | None:
    if text.isdecimal() and len(text) in _DIGITS_ONLY and text.startswith(("19", "20")):
        with suppress(ValueError):
            return datetime.strptime(text, _DIGITS_ONLY[len(text)])
    number = float(text)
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
    try:
        # It guesses what the text leaves open, so it is asked twice with different guesses.
        first: datetime = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)
        second = parser.parse(
            text, default=datetime(2004, 3, 1), tzinfos=_zone, dayfirst=not text[:4].isdecimal()
        )
    except (ValueError, OverflowError, KeyError):
        return None
    return first if first == second else None


def _zone(name: str | None, offset: int | None) -> timezone:
    """Never this machine's own zone, which dateutil would use for a name that it knows."""
    if offset is None:
        offset = 3600 * _ZONE_HOURS[name] if name else 0
    return timezone(timedelta(seconds=offset))


def _in_any_language(text: str) -> datetime | None:
    if not (_WORD.search(text) and re.search(r"\d{4}", text)):
        return None
    import dateparser

    settings = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"], "TIMEZONE": "UTC"}
    moment: datetime | None = dateparser.parse(text, settings=settings)
    return moment
