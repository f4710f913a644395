import json
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpusmill.report.drift import find_drift
from corpusmill.utils.errors import InputError


def lengths(texts):
    return np.array([len(text.encode()) for text in texts])


def drift(sources, targets, shard_rows=20_000):
    rows = np.array([np.arange(1, len(sources) + 1), sources, targets], dtype=np.uint32)
    return find_drift(rows[:, at : at + shard_rows] for at in range(0, len(sources), shard_rows))


def slipped(lines, start, span, by=1, filler=60):
    """`by` lines are missing after the first `start`, and as many are added `span` lines on."""
    return [
        *lines[:start],
        *lines[start + by :][:span],
        *[filler] * by,
        *lines[start + by + span :],
    ]


@pytest.fixture(scope="module")
def captions(multi30k):
    return {language: lengths(lines) for language, lines in multi30k.items()}


@pytest.mark.parametrize("language", ["de", "fr", "cs"])
def test_intact_captions_do_not_drift(captions, language):
    assert drift(captions["en"], captions[language]) == []


def test_intact_news_sorted_sentences_and_worked_answers_do_not_drift(shared_data):
    def lines(name):
        return (shared_data / name).read_text("utf-8").rstrip("\n").split("\n")

    news = [lines(f"opennmt-ende/{side}-train.txt") for side in ("src", "tgt")]
    bengali = zip(*(row.split("\t")[:2] for row in lines("tatoeba-eng-ben/ben.txt")), strict=True)
    maths = zip(*(json.loads(row).values() for row in lines("gsm8k/train.jsonl")), strict=True)
    for sources, targets in (news, bengali, maths):
        assert drift(lengths(sources), lengths(targets)) == []


def test_unrelated_lengths_with_huge_outliers_do_not_drift():
    sources, targets = np.random.default_rng(0).pareto(1, (2, 500_000)).clip(0, 1e6) * 20
    assert drift(sources, targets) == []


@pytest.mark.parametrize("period", [2, 3, 7])
def test_lengths_that_repeat_out_of_step_do_not_drift(period):
    sources = np.arange(1000) % period
    assert drift(sources, np.roll(sources, 1)) == []


@given(
    start=st.integers(0, 1500),
    span=st.integers(100, 1400),
    by=st.integers(1, 16),
    shard_rows=st.sampled_from([500, 20_000]),
    in_source=st.booleans(),
)
def test_a_slip_is_found_wherever_shards_end(captions, start, span, by, shard_rows, in_source):
    sides = captions["en"][:3000], slipped(captions["de"][:3000], start, span, by)
    (found,) = drift(*(sides[::-1] if in_source else sides), shard_rows)
    assert found.offset == (by if in_source else -by)
    assert found.first_line == pytest.approx(start, abs=25 + by)
    assert found.last_line == pytest.approx(start + span, abs=25 + by)


def test_an_offset_that_grows_gives_a_stretch_for_each_size(captions):
    targets = [*np.delete(captions["de"][:3000], [500, 1500]), 60, 60]
    first, second = drift(captions["en"][:3000], targets)
    assert (first.offset, second.offset) == (-1, -2)
    assert [*first[:2], *second[:2]] == pytest.approx([500, 1500, 1500, 3000], abs=25)


@pytest.mark.parametrize("rows", [1, 2, 95, 96, 97])
def test_short_intact_files_do_not_drift(captions, rows):
    assert drift(captions["en"][:rows], captions["de"][:rows]) == []


def stop(found):
    """The message that stops the run, and the line that it names."""
    with pytest.raises(InputError, match="drift apart") as error:
        found.enforce()
    return str(error.value), int(re.search(r"pairs\.de, line (\d+): ", str(error.value))[1])


def test_drift_stops_the_run_with_files_line_and_cure_across_shards(report, pairs, multi30k):
    targets = slipped(multi30k["de"], 19_950, 100, filler="Eine Zeile zu viel.")
    message, line = stop(report({"train": pairs(multi30k["en"], targets)}))
    assert line == 19_951
    assert "pairs.en" in message and "each target is 1 line above its source" in message
    assert "missing, extra or split line" in message and "`checks.alignment: false`" in message


def test_the_start_is_nearly_always_exact(report, pairs, multi30k):
    errors = []
    for start in range(200, 400, 20):
        sources, targets = (multi30k[side][10 * start :][:800] for side in ("en", "de"))
        sides = [sources, slipped(targets, start, 300, by=1 + start % 3, filler="Zu viel.")]
        _, line = stop(report({"train": pairs(*(sides if start % 40 else sides[::-1]))}))
        errors.append(abs(line - start - 1))
    assert errors.count(0) >= 7 and max(errors) <= 2


def test_a_blank_line_on_one_side_is_named_itself(report, pairs, multi30k):
    targets = [*multi30k["de"][:300], "", *multi30k["de"][300:599]]
    assert stop(report({"train": pairs(multi30k["en"][:600], targets)}))[1] == 301


def test_blank_lines_count_in_the_offset(report, pairs, multi30k):
    sides = multi30k["en"][:600], slipped(multi30k["de"][:600], 200, 200, filler="Zu viel.")
    message, _ = stop(report({"train": pairs(*([f"{t}\n" for t in side] for side in sides))}))
    assert "2 lines above" in message


def test_with_the_check_off_drift_is_a_warning(report, pairs, multi30k):
    corpus = {"train": pairs(multi30k["en"][:600], multi30k["de"][1:601])}
    assert stop(report(corpus))[1] == 1
    found = report(corpus, checks={"alignment": False})
    found.enforce()
    (warning,) = found.warnings()
    assert "from about line 1 to" in warning


@pytest.mark.parametrize("turns", [3, 8, 1000])
@pytest.mark.parametrize("form", ["next", "previous", "speaker"])
def test_dialogue_turns_do_not_drift(turns, form, report, pairs, multi30k):
    lines = multi30k["en"]
    rows = [(lines[n], lines[n + 1]) for n in range(1500) if (n + 1) % turns]
    sources, targets = zip(*rows, strict=True)
    if form == "speaker":
        sources = [f"Speaker {n % 2}: {text}" for n, text in enumerate(sources)]
    found = report(
        {"train": pairs(*((targets, sources) if form == "previous" else (sources, targets)))}
    )
    found.enforce()
    assert found.warnings() == []


@pytest.mark.parametrize(("start", "corrected"), [(300, 0), (300, 0.5), (0, 0.5)])
def test_corrections_that_mostly_copy_their_source_can_drift(
    start, corrected, report, pairs, multi30k
):
    draw, right = random.Random(0), multi30k["en"][:801]
    wrong = [text.replace(" ", " teh ", 2) if draw.random() < corrected else text for text in right]
    targets = right[:start] + right[start + 1 :]
    assert stop(report({"train": pairs(wrong[:800], targets)}))[1] == start + 1


def test_a_table_cannot_drift(report, write, multi30k):
    rows = zip(multi30k["en"][:600], multi30k["de"][1:601], strict=True)
    table = write("pairs.jsonl", (json.dumps({"source": s, "target": t}) for s, t in rows))
    found = report({"train": table})
    found.enforce()
    assert found.warnings() == []
