"""`dedupe.near` and `checks.remove_overlap: near`, through the transform step."""

import json
import random

import pytest
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.data import shards
from corpusmill.data.prepared import PreparedData
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until

NEAR = {"dedupe": {"near": 0.8}}
CARD = "my new card has still not arrived although I ordered it two weeks ago"
REFUND = "the shop promised me a refund but I cannot see it on my statement"
PIN = "the machine swallowed my card after I typed the wrong number three times"
LONG = " ".join(f"rule {number} is to be polite and brief" for number in range(0, 4000, 97))


def transformed(folder, task="text-classification", train="train.csv", **settings):
    settings = {"data": {"rows": {"train": train}}, "holdout": False, **settings}
    job = job_of(write_recipe(folder, task=task, **settings))
    return job, run_until(job, "transform")["transform"]


def column(artifact, role, split="train"):
    files = PreparedData(artifact).shards(split)
    return [cell for shard in files for cell in shards.read_shard(shard.path)[role].to_pylist()]


def kept_of(folder, task, rows, role, transforms=(NEAR,)):
    (folder / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return column(transformed(folder, task, "train.jsonl", transforms=transforms)[1], role)


def test_a_row_is_dropped_only_for_a_kept_row_with_its_label(tmp_path):
    chain = [CARD, f"{CARD} from you", f"{CARD} from you by post now"]
    rows = [*((text, "card") for text in chain), (f"{CARD}!", "other"), (CARD, "card")]
    write_csv(tmp_path / "train.csv", rows)
    job, data = transformed(tmp_path, transforms=[NEAR])
    assert column(data, "text") == [CARD, chain[2], f"{CARD}!"]
    report = DataReport(job, data).markdown().replace("\\", "")
    assert "1 dropped by dedupe.near" in report
    [example] = [line for line in report.splitlines() if "from you" in line]
    assert example.index("train.csv, line 3") < example.index("train.csv, line 2")
    assert "0.88" in example


def test_a_pair_needs_a_near_target_too(tmp_path):
    targets = [REFUND, f"{REFUND} yet", PIN]
    rows = [{"source": f"{CARD} {n}", "target": each} for n, each in enumerate(targets)]
    assert kept_of(tmp_path, "seq2seq", rows, "target") == [REFUND, PIN]


def test_questions_need_the_same_answer(tmp_path):
    cases = [(CARD, "rule"), (PIN, "rule"), (f"{CARD}?", "rule"), (f"{CARD}!", "polite")]
    rows = [
        {
            "question": question,
            "context": LONG,
            "answers": {"text": [answer], "answer_start": [LONG.index(answer)]},
        }
        for question, answer in cases
    ]
    assert kept_of(tmp_path, "question-answering", rows, "question") == [CARD, PIN, f"{CARD}!"]


def test_chats_are_compared_turn_by_turn(tmp_path):
    cases = [(CARD, REFUND), (PIN, REFUND), (CARD, PIN), (f"{CARD} now", REFUND)]
    roles = ("system", "user", "assistant")
    rows = [
        {"messages": [{"role": r, "content": c} for r, c in zip(roles, (LONG, *each), strict=True)]}
        for each in cases
    ]
    kept = kept_of(tmp_path, "causal-lm", rows, "messages")
    assert [(user["content"], answer["content"]) for _, user, answer in kept] == cases[:3]


def test_tagged_words_need_the_same_entities(tmp_path):
    cases = [["Oslo"], ["Oslo", "now"], ["Rome"]]
    rows = [
        {"tokens": [*own, *CARD.split()], "tags": ["B-LOC", *["O"] * (len(own) + 13)]}
        for own in cases
    ]
    kept = kept_of(tmp_path, "token-classification", rows, "tokens")
    assert [words[:2] for words in kept] == [["Oslo", "my"], ["Rome", "my"]]


def test_a_long_prefix_makes_no_rows_alike(tmp_path):
    write_csv(tmp_path / "train.csv", [(CARD, "a"), (PIN, "a"), (f"{CARD}.", "a"), (REFUND, "a")])
    write_csv(tmp_path / "test.csv", [(f"{REFUND} yet", "a")])
    _, data = transformed(
        tmp_path,
        data={"rows": {"train": "train.csv", "test": "test.csv"}},
        transforms=[{"prefix": {"src_prefix": LONG.upper() * 2 + CARD}}, "lowercase", NEAR],
        checks={"remove_overlap": "near"},
    )
    assert [text[-20:] for text in column(data, "text")] == [CARD[-20:], PIN[-20:]]


def test_rows_near_a_scored_row_are_removed_whatever_their_label(tmp_path):
    others = [(f"{LONG[:40]} {number}", "b") for number in ("one", "two hundred and six or so")]
    write_csv(tmp_path / "train.csv", [(CARD, "a"), (REFUND, "a"), (PIN, "a"), *others])
    write_csv(tmp_path / "valid.csv", [("hello", "a"), (f"{CARD} now", "b")])
    write_csv(tmp_path / "test.csv", [(f"{REFUND.upper()}?", "a")])
    write_csv(tmp_path / "critical.csv", [("hello", "a"), ("bye", "a"), (f"oh {PIN}", "a")])
    job, data = transformed(
        tmp_path,
        data={"rows": {split: f"{split}.csv" for split in ("train", "valid", "test")}},
        checks={"remove_overlap": "near", "max_dropped": None},
        promote={"must_pass": "critical.csv"},
    )
    assert column(data, "text") == [text for text, _ in others]
    report = DataReport(job, data)
    lines = report.markdown().replace("\\", "").splitlines()
    for row, twin in (
        (2, "valid.csv, line 3"),
        (3, "test.csv, line 2"),
        (4, "critical.csv, line 4"),
    ):
        assert any(f"train.csv, line {row}" in line and twin in line for line in lines)
    assert any("2 training rows of 'rows' (40" in warning for warning in report.warnings())


def test_no_row_is_dropped_for_one_that_overlap_removes(tmp_path):
    farther = f"{CARD} from you by post now"
    write_csv(tmp_path / "train.csv", [(f"{CARD} from you", "a"), (farther, "a")])
    write_csv(tmp_path / "test.csv", [(CARD, "a")])
    _, data = transformed(
        tmp_path,
        data={"rows": {"train": "train.csv", "test": "test.csv"}},
        transforms=[NEAR],
        checks={"remove_overlap": "near"},
    )
    assert column(data, "text") == [farther]


def test_appended_rows_redo_few_sketches_and_shard_cuts_change_nothing(tmp_path, monkeypatch):
    draw = random.Random(0)
    texts = [" ".join(draw.sample(f"{CARD} {PIN} {REFUND}".split(), 12)) for _ in range(200)]
    rows = [(f"{draw.choice(texts)} {number % 7}", "a") for number in range(410)]
    settings = {"transforms": [NEAR], "checks": {"remove_overlap": "near"}, "holdout": True}
    monkeypatch.setattr(shards, "SHARD_ROWS", 50)
    write_csv(tmp_path / "train.csv", rows[:400])
    job, _ = transformed(tmp_path, **settings)
    sketches = job.store.root / "artifacts" / "sketch-shard"
    before = len(list(sketches.iterdir()))
    write_csv(tmp_path / "train.csv", rows)
    kept = column(transformed(tmp_path, **settings)[1], "text")
    assert len(list(sketches.iterdir())) - before <= 6 < before / 2
    assert len({text[:-2] for text in kept}) == len(kept) > 50
    monkeypatch.setattr(shards, "SHARD_ROWS", 1000)
    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "other home"))
    assert column(transformed(tmp_path, **settings)[1], "text") == kept


def test_a_plain_dedupe_has_no_option_in_its_key(tmp_path):
    write_csv(tmp_path / "train.csv", [(CARD, "a")])
    job, _ = transformed(tmp_path, transforms=["dedupe"])
    assert job.recipe.pipe("rows").fingerprint("fixed")[0]["settings"] == {}


def test_remove_overlap_names_its_choices(tmp_path):
    write_csv(tmp_path / "train.csv", [(CARD, "a")])
    with pytest.raises(InputError, match="remove_overlap: Write true, false or near"):
        transformed(tmp_path, checks={"remove_overlap": 0.8})


@pytest.mark.parametrize("near", [True, 80, 0.2])
def test_a_threshold_that_makes_no_sense_is_refused(tmp_path, near):
    write_csv(tmp_path / "train.csv", [(CARD, "a")])
    with pytest.raises(InputError, match="near"):
        transformed(tmp_path, transforms=[{"dedupe": {"near": near}}])
