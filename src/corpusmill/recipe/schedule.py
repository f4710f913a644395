"""When a deployed recipe runs."""

from typing import Any

from pydantic import model_validator

from corpusmill.settings import Settings


class Schedule(Settings):
    """When a deployed recipe runs by itself."""

    cron: str | None = None
    """A cron line, such as `0 3 * * *` for every night at three."""

    @model_validator(mode="before")
    @classmethod
    def _text_is_cron(cls, value: Any) -> Any:
        return {"cron": value} if isinstance(value, str) else value
