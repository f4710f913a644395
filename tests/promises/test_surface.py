"""What programs were written against stays, and nothing becomes public by accident."""

import re
from pathlib import Path

import pytest
from promises.surface import ROOT, surface

RELEASED = set(Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").splitlines())


@pytest.fixture(scope="module")
def today():
    return set(surface())


def test_nothing_that_was_released_is_gone(today):
    loosened = {f"{line} (required)" for line in today}
    assert sorted(RELEASED - today - loosened) == [], "programs rely on these: put them back"


def test_all_that_is_public_was_meant_to_be(today):
    assert sorted(today - RELEASED) == [], "if these are to stay for good, add them to surface.txt"


def test_the_manual_names_every_command_flag_variable_and_export():
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    patterns = (r"command (\w+)$", r"command \w+ (--\S+)", r"variable (\w+)", r"python \S+\.(\w+)$")
    names = {m[1] for line in RELEASED for pattern in patterns if (m := re.match(pattern, line))}
    assert len(names) > 50
    assert sorted(name for name in names if not re.search(rf"{name}\b", manual)) == []
