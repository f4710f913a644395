"""The descriptions of a version and of a registered model: bounded, and never misleading."""

import html
import re

from tracking.test_card_text import card

from corpusmill.tracking import card_text, decisions, log_lines
from corpusmill.tracking.alias_history import with_history
from corpusmill.tracking.alias_record import MAX_REASON_LENGTH, AliasRecord, Move
from corpusmill.tracking.version import Version

LIMIT = 5000


def move(number, reason="why " * 40):
    return Move(before=number - 1, to=number, by="by hand", reason=reason)


def test_a_users_text_stays_text():
    text = "<b>a</b> *b* _c_ [d](https://e) `f` :smile: @g www.h.org &amp; $i$ exact_match\n# j"
    shown = log_lines.without_time(log_lines.line(log_lines.timestamp(), "So:", text))[4:]
    assert html.unescape(shown) == text.replace("\n", " ")
    assert not re.search(r"[<*`\[@$\n]|:\S|\b_|www\.", shown) and "exact_match" in shown


def test_a_busy_alias_drops_only_its_own_oldest_moves():
    page = with_history("Mine.", "m", "trial", line=move(2, "rare").line(), pinned_at=2)
    for number in range(2, 100):
        page = with_history(page, "m", "champion", line=move(number).line(), pinned_at=None)
        assert len(page) <= LIMIT
    kept = [int(number) for number in re.findall(r"→ version (\d+)", page)]
    assert kept == [*range(99, 100 - len(kept), -1), 2] and len(kept) > 15
    assert page.startswith("Mine.\n\n") and "`corpusmill promote m --unpin --alias trial`" in page


def test_a_persons_text_comes_before_the_history_if_both_do_not_fit():
    page = with_history("", "m", "champion", line=move(2).line(), pinned_at=2)
    text = "a" * (LIMIT - 100)
    assert with_history(f"{text}\n{page}", "m", "champion", line=None, pinned_at=2) == text


def test_decisions_and_a_long_card_share_a_description():
    whole = card("a", 2, notes=500)
    description = card_text.as_description(whole)
    for number in range(40):
        new = decisions.line(log_lines.timestamp(), "Rejected", f"No. {number}. " + "*" * number**2)
        lines = [new, *decisions.lines_of(description)]
        room = decisions.room_for_the_rest("Rejected", lines)
        rest = card_text.shortened(decisions.without_decisions(description), room)
        description = decisions.with_decisions(rest, "Rejected", lines)
        assert len(description) <= LIMIT and decisions.lines_of(description)[0] == new
    version = Version(1, {"corpusmill.digest": "a"}, description=description)
    assert card_text.own_card(version, card("b", 2, notes=500)) == whole


def test_the_fullest_alias_record_fits_into_a_tag():
    record = AliasRecord()
    for number in range(1000, 1100):
        names = ("digest", "key", "origin")
        tags = {f"corpusmill.{name}": f"{number}{name}".ljust(64, "0") for name in names}
        record = record.after_move(Version(number, tags), by_hand=True)
    last = Move(before=1098, to=1099, by="by the gate", reason='"' * MAX_REASON_LENGTH)
    last = last.model_copy(update={"score": "s" * 60, "run_id": "r" * 32})
    assert len(record.model_copy(update={"last_move": last}).model_dump_json()) <= LIMIT


def test_text_that_a_person_puts_beside_a_verdict_is_kept():
    lines = [decisions.line(log_lines.timestamp(), "Rejected: no clear gain", "Why.")]
    description = decisions.with_decisions("Card.", "Rejected: no clear gain", lines)
    assert decisions.without_decisions(description) == "Card."
    under = description.replace("gain\n\n", "gain\n\nDo not ship.\n\n")
    assert decisions.without_decisions(under) == "Do not ship.\n\nCard."
    beside = description.replace("gain\n\n", "gain. Do not ship.\n\n")
    assert decisions.without_decisions(beside) == "Rejected: no clear gain. Do not ship.\n\nCard."
