"""`audit` on small corpora with planted mistakes, and the data report's count of conflicts."""

import csv
import json
import random

import numpy as np
import openpyxl
import pytest
from transformers import AutoModel, AutoTokenizer
from typer.testing import CliRunner
from workshop import FILLERS, TOPICS, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import load_recipe
from corpusmill.api.audit import examples
from corpusmill.api.audit.auditing import audit, audit_job
from corpusmill.api.audit.folds import make_folds
from corpusmill.cli.commands import app
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import read_shard
from corpusmill.report import DataReport, conflicts
from corpusmill.steps.order import run_until
from corpusmill.utils.errors import InputError

TOPIC_OF = {word: topic for topic, words in TOPICS.items() for word in words}
NEXT = {"animal": "fruit", "fruit": "tool", "tool": "animal"}


@pytest.fixture(scope="module")
def base(tiny_bert, tmp_path_factory):
    """As in a pretrained model, the words of one topic have similar vectors."""
    model = AutoModel.from_pretrained(tiny_bert)
    tokenizer = AutoTokenizer.from_pretrained(tiny_bert)
    embeddings = model.get_input_embeddings().weight.data
    for number, words in enumerate(TOPICS.values()):
        embeddings[tokenizer.convert_tokens_to_ids(words), number] += 1
    folder = tmp_path_factory.mktemp("base")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def recipe(tmp_path, base):
    def recipe(rows, header=("text", "label"), corpus=None, **settings):
        if isinstance(rows[0], dict):
            file = tmp_path / "rows.jsonl"
            file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        else:
            file = write_csv(tmp_path / "rows.csv", rows, header)
        data = {"things": {"train": file.name, **(corpus or {})}}
        defaults = {"task": "text-classification", "model": base, "holdout": False}
        return write_recipe(tmp_path, data=data, **defaults | settings)

    return recipe


def audited(recipe_file):
    return audit(audit_job(load_recipe(recipe_file)))


def with_mistakes(rows, positions):
    return [
        (text, NEXT[label] if n in positions else label) for n, (text, label) in enumerate(rows)
    ]


def test_wrong_labels_come_first_with_their_place_and_the_right_class(recipe):
    rows, wrong = labelled_rows(600), range(0, 600, 60)
    with_ids = [(f"{n:04}", *row) for n, row in enumerate(with_mistakes(rows, wrong))]
    found = audited(recipe(with_ids, ("key", "text", "label"), {"columns": {"id": "key"}}))
    assert found.columns == ["id", "file", "line", "text", "label", "suggestion", "score", "note"]
    first = {(r["id"], r["line"], r["text"], r["suggestion"]) for r in found.rows[:10]}
    assert first == {(f"{n:04}", n + 2, *rows[n]) for n in wrong}
    assert not found.similar_classes


def test_only_training_rows_are_shown_as_the_model_gets_them(recipe):
    rows = with_mistakes(labelled_rows(600), range(0, 600, 10))
    rows += [(text, NEXT[label]) for text, label in rows[1:100:2]]
    file = recipe(
        [(text.upper(), label) for text, label in rows],
        holdout={"test": 0.3},
        labels={"map": {"tool": "gear"}},
        transforms=["lowercase", "dedupe"],
    )
    found = audited(file)
    data = PreparedData(run_until(job_of(file), "transform")["transform"])
    trained = {
        t for shard in data.shards("train") for t in read_shard(shard.path)["text"].to_pylist()
    }
    assert found.training_rows == data.rows["train"] < len(rows) * 0.75
    assert {row["text"] for row in found.rows} <= trained
    assert all(rows[row["line"] - 2][0] == row["text"] for row in found.rows)
    assert {row["label"] for row in found.rows} == {"animal", "fruit", "gear"}


def test_personal_data_stays_redacted(recipe):
    rows = [*labelled_rows(100), ("dog ann@example.org", "tool"), ("dog bo@example.org", "animal")]
    file = recipe(rows, transforms=["redact"])
    found = audited(file)
    assert found.conflicts == {"inputs": 1, "rows": 2}
    assert "example.org" not in json.dumps(found.rows) + report_of(file)[0].html()


def test_copies_of_a_wrong_row_do_not_vouch_for_each_other(recipe):
    found = audited(recipe(labelled_rows(300) + [("my dog", "tool")] * 60))
    assert [row["suggestion"] for row in found.rows if row["text"] == "my dog"] == ["animal"] * 60


def test_a_group_does_not_vouch_for_its_own_rows(recipe):
    rows = [(text, label, n) for n, (text, label) in enumerate(labelled_rows(900))]
    # One customer wrote most rows about dogs, and all of theirs are wrong.
    dogs = [n for text, _, n in rows if "dog" in text][15:]
    rows = [(text, "tool", "x") if n in dogs else (text, label, n) for text, label, n in rows]
    holdout = {"group_by": "customer", "test": 0, "valid": 0}
    found = audited(recipe(rows, ("text", "label", "customer"), holdout=holdout))
    listed = {row["line"] - 2 for row in found.rows if row["suggestion"] == "animal"}
    assert len(listed & set(dogs)) > 0.9 * len(dogs)


def test_an_input_that_every_group_has_leaves_the_folds_even():
    groups = np.repeat(np.arange(50), 4)
    inputs = np.where(np.arange(200) % 4, np.arange(200), 0)
    for fold in make_folds(inputs, groups, np.zeros(200)):
        assert fold.judged.sum() == 40
        assert fold.trained.sum() == 120
        assert not set(groups[fold.judged]) & set(groups[fold.trained])


def test_small_classes_do_not_fill_the_top(recipe):
    rows, wrong = labelled_rows(600), range(0, 600, 60)
    small = [(f"{word} {word}", "tiny") for word in FILLERS[:3]]
    small += [(f"{word} {word} here there", "small") for word in FILLERS[:8]]
    found = audited(recipe(with_mistakes(rows, wrong) + small))
    assert found.unjudged_classes == ["tiny"]
    assert "tiny" not in {row["label"] for row in found.rows}
    assert {row["line"] - 2 for row in found.rows[:12]} >= set(wrong)


def test_two_names_for_one_class_are_found(recipe):
    rows = labelled_rows(600)
    rows = [(t, "beast" if c == "animal" and n % 3 == 0 else c) for n, (t, c) in enumerate(rows)]
    assert [p["classes"] for p in audited(recipe(rows)).similar_classes] == [["animal", "beast"]]


def test_tags_are_compared_by_their_type(recipe):
    draw, rows = random.Random(0), []
    for _ in range(150):
        words = draw.choices([*FILLERS, *TOPIC_OF], k=8)
        types = [TOPIC_OF.get(word) for word in words]
        types = [draw.choice(["tool", "gear"]) if each == "tool" else each for each in types]
        tags = [f"{draw.choice('BI')}-{each}" if each else "O" for each in types]
        rows.append({"tokens": words, "tags": tags})
    found = audited(recipe(rows, task="token-classification"))
    assert [sorted(pair["classes"]) for pair in found.similar_classes] == [["gear", "tool"]]


def test_a_missing_and_an_extra_class_of_a_multi_label_row(recipe):
    draw, rows = random.Random(0), []
    for _ in range(600):
        words = draw.sample(list(TOPIC_OF), draw.randint(1, 2))
        text = " ".join([draw.choice(FILLERS), *words])
        rows.append({"text": text, "label": sorted({TOPIC_OF[word] for word in words})})
    rows.append({"text": "dog dog apple", "label": ["fruit"]})
    rows.append({"text": "pear plum", "label": ["fruit", "tool"]})
    found = {row["line"]: row for row in audited(recipe(rows)).rows[:5]}
    assert (found[601]["suggestion"], found[601]["note"]) == (["animal", "fruit"], "Add 'animal'.")
    assert (found[602]["suggestion"], found[602]["note"]) == (["fruit"], "Remove 'tool'.")


def test_the_wrong_word_of_a_sentence_longer_than_the_model_takes(recipe):
    def tagged(words):
        return {
            "tokens": words,
            "tags": [f"B-{TOPIC_OF[w]}" if w in TOPIC_OF else "O" for w in words],
        }

    draw = random.Random(0)
    rows = [tagged(draw.choices([*FILLERS, *TOPIC_OF], k=20)) for _ in range(200)]
    # The zero-width space has no token, so nothing is known of it.
    long = tagged(["\u200b", *draw.choices(FILLERS, k=50), "dog", "here"])
    long["tags"][0], long["tags"][51] = "B-tool", "O"
    found = audited(recipe([*rows, long], task="token-classification")).rows[0]
    shown = [found[name] for name in ("line", "word", "word_number", "label", "suggestion")]
    assert shown == [201, "dog", 52, "O", "B-animal"]


def test_the_spreadsheet_keeps_text_as_text_and_lists_both_sides_of_a_conflict(recipe, tmp_path):
    rows = [(f"{n:04}", *row) for n, row in enumerate(labelled_rows(200))]
    rows += [("007", "=dog", "animal"), ("008", "=dog", "tool")]
    file = recipe(rows, ("key", "text", "label"), {"columns": {"id": "key"}})
    for name in ("out.xlsx", "out.csv"):
        arguments = ["audit", str(file), "--output", str(tmp_path / name)]
        done = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False)
    assert json.loads(done.stdout)["conflicts"] == {"inputs": 1, "rows": 2}
    cells = {row[0].value: row for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active}
    assert (cells["007"][3].value, cells["007"][3].data_type) == ("=dog", "s")
    assert cells["007"][7].value.endswith("rows.csv, line 203 (id 008).")
    assert "the label 'animal'" in cells["008"][7].value
    with (tmp_path / "out.csv").open(newline="") as written:
        assert "'=dog" in [row["text"] for row in csv.DictReader(written)]


@pytest.mark.parametrize(("name", "error"), [("rows.csv", "an input too"), ("x.csv", "next run")])
def test_the_output_never_becomes_data(recipe, tmp_path, name, error):
    file = recipe(labelled_rows(50), corpus={"train": "*.csv"})
    done = CliRunner().invoke(app, ["audit", str(file), "--output", str(tmp_path / name)])
    assert error in str(done.exception)


@pytest.mark.parametrize(
    ("rows", "settings", "error"),
    [
        (labelled_rows(50), {"task": "masked-lm"}, "masked-lm has neither"),
        (labelled_rows(50), {"model": None}, "no `model.base`"),
        ([(f"dog {n}", n / 7) for n in range(50)], {}, "these labels are scores"),
        ([("dog", "animal"), ("saw", "tool")] * 9, {}, "too few distinct"),
        (labelled_rows(101), {}, "at most 100 training rows"),
    ],
)
def test_refusals(recipe, monkeypatch, rows, settings, error):
    monkeypatch.setattr(examples, "MAX_VALUES", 100 * (32 + 3))
    with pytest.raises(InputError, match=error):
        audited(recipe(rows, **settings))


def report_of(recipe_file):
    job = job_of(recipe_file)
    data = run_until(job, "transform")["transform"]
    return DataReport(job, data), data.read_json("profile.json")["conflicts"]


def test_the_report_counts_conflicts_by_split_and_shows_only_training_rows(
    recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr(conflicts, "HASHES_IN_MEMORY", 3)
    write_csv(tmp_path / "test.csv", [("secret", "a"), ("secret", "b")])
    rows = [("same", "a"), ("same", "A"), ("merged", "b"), ("merged", "old"), ("alone", "a")]
    rows += [("Cased", "a"), ("cased", "b"), ("thrice", "a"), ("thrice", "a"), ("thrice", "b")]
    settings = {"labels": {"map": {"old": "b"}}, "transforms": ["lowercase"]}
    report, counts = report_of(recipe(rows, corpus={"test": "test.csv"}, **settings))
    assert {s: (c["inputs"], c["rows"]) for s, c in counts.items()} == {
        "train": (2, 5),
        "test": (1, 2),
    }
    assert [[each["line"] for each in p] for p in counts["train"]["samples"]] == [[7, 8], [9, 11]]
    assert report.overview()[-1].rows == [["train", 2, 5], ["test", 1, 2]]
    assert "thrice" in report.html()
    assert "secret" not in report.html()


@pytest.mark.parametrize(
    ("task", "roles", "labels"),
    [
        ("text-classification", ("text", "label"), [["a", "b"], ["b", "a"], ["a"], ["b"]]),
        ("token-classification", ("tokens", "tags"), [["a", "b"]] * 3 + [["b", "a"]]),
    ],
)
def test_order_matters_among_tags_but_not_among_labels(recipe, task, roles, labels):
    inputs = ["x y", "x y", "y z", "y z"]
    inputs = [text.split() for text in inputs] if "tags" in roles else inputs
    rows = [dict(zip(roles, row, strict=True)) for row in zip(inputs, labels, strict=True)]
    [pair] = report_of(recipe(rows, task=task))[1]["train"]["samples"]
    assert [each["line"] for each in pair] == [3, 4]
