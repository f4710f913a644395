"""Public corpora, quirks and all, against the row counts that their publishers give."""

import pytest

MRPC = {"columns": {"text": "#1 String", "text_pair": "#2 String", "label": "Quality"}}
STSB = {"columns": {"text": "sentence1", "text_pair": "sentence2", "label": "score"}}
FIRST_TWO = {"columns": {"text": 0, "label": 1}}
GSM8K = {"columns": {"source": "question", "target": "answer"}}
INSTRUCT = {
    "columns": {
        "source": {"template": "{instruction}\n\n{instances.0.input}"},
        "target": "instances.0.output",
    }
}


@pytest.mark.parametrize(
    ("task", "name", "options", "count"),
    [
        ("classify", "banking77/train.csv", {"columns": {"label": "category"}}, 10_003),
        ("classify", "banking77/test.csv", FIRST_TWO, 3_080),
        ("classify", "sst2/train.tsv", {"columns": {"text": "sentence"}}, 67_349),
        ("classify", "sst2/dev.tsv", FIRST_TWO, 872),
        ("classify", "mrpc/train.tsv", MRPC, 3_668),
        ("classify", "mrpc/dev.tsv", MRPC, 408),
        ("classify", "stsb/train.tsv", STSB, 5_749),
        ("classify", "stsb/dev.tsv", STSB, 1_500),
        ("classify", "goemotions/train.tsv", FIRST_TWO, 43_410),
        ("classify", "goemotions/dev.tsv", FIRST_TWO, 5_426),
        ("classify", "goemotions/test.tsv", FIRST_TWO, 5_427),
        ("seq2seq", "tatoeba-eng-ben/ben.txt", {"columns": {"source": 0, "target": 1}}, 4_350),
        ("seq2seq", "tico19-tmx/all.en-fr.tmx", {}, 3_071),
        ("answer", "xquad/xquad.en.json", {}, 1_190),
        ("answer", "squad2-dev-half/dev-v2.0.json", {}, 6_078),
        ("tag", "wnut17/wnut17train.conll", {}, 3_394),
        ("tag", "wnut17/emerging.dev.conll", {}, 1_009),
        ("tag", "wnut17/emerging.test.annotated", {}, 1_287),
        ("chat", "self-instruct/seed_tasks.jsonl", INSTRUCT, 175),
        ("chat", "self-instruct/user_oriented_instructions.jsonl", INSTRUCT, 252),
        ("chat", "gsm8k/train.jsonl", GSM8K, 7_473),
        ("chat", "gsm8k/test.jsonl", GSM8K, 1_319),
        ("chat", "travel-chat/*.jsonl", {}, 25),
    ],
)
def test_every_row_is_read(load, shared_data, task, name, options, count):
    found = load(task, shared_data / name, **options)
    assert (len(found.rows), found.skipped) == (count, {})


@pytest.mark.parametrize(
    ("source", "target", "count", "skipped"),
    [
        ("opennmt-ende/src-train.txt", "opennmt-ende/tgt-train.txt", 9_999, {"empty source": 1}),
        ("opennmt-ende/src-test.txt", "opennmt-ende/tgt-test.txt", 2_737, {}),
        ("opennmt-ende/**/src-val.txt", "opennmt-ende/**/tgt-val.txt", 3_050, {}),
        ("multi30k/*.en.gz", "multi30k/*.de.gz", 31_014, {}),
        ("multi30k/*.fr.gz", "multi30k/*.cs.gz", 31_014, {}),
    ],
)
def test_aligned_files(load, shared_data, source, target, count, skipped):
    found = load("seq2seq", {"source": shared_data / source, "target": shared_data / target})
    assert (len(found.rows), found.skipped) == (count, skipped)


@pytest.mark.parametrize(
    ("name", "count"),
    [("wikitext2/valid.txt", 3_760), ("wikitext2/test.txt", 4_358), ("alice/11-0.txt", 3_736)],
)
def test_every_line_of_plain_text_is_read_or_counted(load, shared_data, name, count):
    found = load("text", shared_data / name)
    assert len(found.rows) + found.skipped["blank row"] == count
    assert not any("\r" in text or "\ufeff" in text for (text,) in found.rows)


@pytest.mark.parametrize(
    ("name", "options", "quoting"),
    [
        ("mrpc/dev.tsv", MRPC, "none"),
        ("stsb/dev.tsv", STSB, "none"),
        ("goemotions/dev.tsv", FIRST_TWO, "csv"),
    ],
)
def test_the_right_quoting_is_found(load, shared_data, name, options, quoting):
    stated = load("classify", shared_data / name, quoting=quoting, **options)
    assert load("classify", shared_data / name, **options).rows == stated.rows


def test_unanswerable_questions_have_no_answers(load, shared_data):
    found = load("answer", shared_data / "squad2-dev-half/dev-v2.0.json")
    assert sum(not row["answers"] for row in found.records) == 3_168


def test_inline_features_are_split_off(load, shared_data):
    folder = shared_data / "opennmt-features"
    found = load("seq2seq", {"source": folder / "src-train-with-feats.txt"})
    assert len(found.rows) == 3
    assert found.rows[2] == ("she is a hard-working.", "she is a hard-working.", ["C B A B"])
