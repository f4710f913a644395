"""When a deployed recipe runs."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any, Self
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator, model_validator

from corpusmill.config.settings import Settings

_INTERVAL = re.compile(r"([1-9][0-9]{0,4})([smhd])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


class Schedule(Settings):
    """When a deployed recipe runs automatically. Run `corpusmill deploy` to apply a change."""

    cron: str | None = None
    """A cron expression, such as `0 3 * * *` for 03:00 every day."""
    interval: str | None = Field(default=None, coerce_numbers_to_str=True)
    """The time between runs, such as `30m`, `6h` or `1d`, instead of `cron`."""
    timezone: str = "UTC"
    """The time zone of the schedule, such as Europe/Berlin."""

    @property
    def period(self) -> timedelta | None:
        found = _INTERVAL.fullmatch(self.interval or "")
        return timedelta(**{_UNITS[found[2]]: int(found[1])}) if found else None

    def __str__(self) -> str:
        when = f"every {self.interval}" if self.interval else f"at `{self.cron}`"
        return f"{when} ({self.timezone})"

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, value: Any) -> Any:
        return from_text(value) if isinstance(value, str) else value

    @field_validator("cron")
    @classmethod
    def _valid_cron(cls, cron: str | None) -> str | None:
        if cron is None:
            return None
        hint = "Give minute, hour, day, month and weekday, as in '0 3 * * *'."
        if len(cron.split()) != 5:
            raise ValueError(f"A cron line has five fields. {hint}")
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(f"{error}. {hint}") from None
        return cron

    @field_validator("interval")
    @classmethod
    def _valid_interval(cls, interval: str | None) -> str | None:
        if interval is not None and not _INTERVAL.fullmatch(interval):
            raise ValueError("Give a whole number and one of the units s, m, h and d, as in 6h.")
        return interval

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"There is no time zone '{zone}'. Name one like Europe/Berlin.")
        return zone

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("Give either `cron` or `interval`.")
        return self


def from_text(text: str) -> dict[str, str]:
    """The section for a bare interval, such as 6h, or a cron expression."""
    return {"interval" if text.isalnum() else "cron": text}
