from datetime import timedelta

import pytest

from corpusmill import InputError
from corpusmill.recipe import parse_recipe


def schedule_of(schedule):
    data = {"things": {"train": "rows.csv"}}
    recipe = parse_recipe({"name": "a", "task": "masked-lm", "data": data, "schedule": schedule})
    assert parse_recipe(recipe.model_dump(mode="json")) == recipe
    return recipe.schedule


def test_bare_text_is_a_cron_line_or_an_interval():
    assert (schedule_of("0 3 * * mon").cron, schedule_of("0 3 * * mon").period) == (
        "0 3 * * mon",
        None,
    )
    assert schedule_of("6h").period == timedelta(hours=6)
    assert str(schedule_of({"interval": "1d", "timezone": "Asia/Dhaka"})) == "every 1d (Asia/Dhaka)"


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("0 25 * * *", "schedule.cron: Bad hour"),
        ("0 3 30 2 *", "schedule.cron: Bad day-of-month"),
        ("0 0 3 * * *", "five fields"),
        ("nightly", "as in 6h"),
        ("0s", "as in 6h"),
        ({"interval": 3600}, "as in 6h"),
        ({"cron": "0 3 * * *", "interval": "1d"}, "either `cron` or `interval`"),
        ({"timezone": "UTC"}, "either `cron` or `interval`"),
        ({"interval": "1d", "timezone": "Berlin"}, "no time zone 'Berlin'"),
    ],
)
def test_a_bad_schedule_is_named(schedule, message):
    with pytest.raises(InputError, match=message):
        schedule_of(schedule)
