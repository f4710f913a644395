"""Commands, recipe keys and variables change only on purpose, and the manual names them all."""

import re
from pathlib import Path

from promises.pages import USER_PAGES
from promises.surface import surface

RECORDED = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines()
UPDATE = "run `python tests/promises/surface.py > tests/promises/surface.txt`"


def test_nothing_is_removed_by_accident():
    removed = sorted(set(RECORDED) - set(surface()))
    assert removed == [], f"if users gain, put the upgrade step into CHANGELOG.md and {UPDATE}"


def test_all_that_is_offered_is_recorded():
    assert sorted(set(surface()) - set(RECORDED)) == [], f"document these, and {UPDATE}"


def test_the_manual_names_every_command_flag_and_variable():
    manual = "".join(page.read_text(encoding="utf-8") for page in USER_PAGES)
    patterns = (r"command (\w+)$", r"command \w+ (--\S+)", r"variable (\w+)")
    names = {m[1] for line in RECORDED for pattern in patterns if (m := re.match(pattern, line))}
    assert len(names) > 30
    assert sorted(name for name in names if not re.search(rf"{name}\b", manual)) == []
