"""`corpusmill diff`."""

import csv
import json

import pytest
from typer.testing import CliRunner
from workshop import write_csv

from corpusmill import InputError, load_model
from corpusmill.api.history.diffing import diff_versions
from corpusmill.cli.commands import app
from corpusmill.cli.history import show_diff
from corpusmill.evaluation.user_file import UserFile


@pytest.fixture
def fresh_file(router, tmp_path):
    rows = [(*row, f"N{number}") for number, row in enumerate([*router.fresh, *router.rows[:40]])]
    return write_csv(tmp_path / "fresh.csv", rows, ("message", "queue", "ticket"))


def test_it_names_the_changes_and_the_rows_that_they_fixed(router, capsys):
    outcome = diff_versions("router", "1", "2", None)
    before, after = (run["transform"].read_json("data.json")["rows"] for run in router.runs[:2])
    data = outcome["data"]
    assert data["splits"]["train"] == {"a": before["train"], "b": after["train"]}
    assert data["inputs"] == {"added": after["train"] - before["train"], "removed": 0}
    assert data["corpora"]["tickets"]["b"] == data["files"][0]["b"] == 500
    assert data["classes"] == {"added": ["tool"], "removed": [], "renamed": {}}
    assert outcome["settings"] == []
    accuracy, rows = outcome["scores"]["accuracy"], outcome["test_rows"]["scored"]
    assert rows == after["test"]
    assert (
        accuracy["b"] == router.runs[1]["evaluate"].read_json("metrics.json")["metrics"]["accuracy"]
    )
    assert accuracy["change"] == pytest.approx(
        (len(outcome["fixed"]) - len(outcome["broken"])) / rows
    )
    assert 0 < accuracy["interval"][0] < accuracy["change"] < accuracy["interval"][1]
    assert accuracy["better"] == "b" and outcome["classes"][-1]["class"] == "tool"
    for row in outcome["fixed"]:
        assert row["file"] == str(router.folder / "tickets.csv")
        assert router.rows[row["line"] - 2][0] == row["input"]["text"]
        assert row["id"] == f"T{row['line'] - 2}"
        assert row["a"] != row["b"] == row["reference"]
    show_diff(outcome)
    shown = capsys.readouterr().out
    assert "Classes added: tool." in shown and "tickets.csv, line" in shown


def test_on_a_file_it_finds_what_broke_and_leaves_out_what_either_trained_on(router, fresh_file):
    process = CliRunner().invoke(
        app, ["diff", "router", "1", "2", "--on", str(fresh_file), "--json"]
    )
    outcome = json.loads(process.stdout)
    assert outcome["broken"] and all("cherry" in row["input"]["text"] for row in outcome["broken"])
    assert outcome["classes"][0]["class"] == "fruit" and outcome["classes"][0]["change"] < 0
    counts = outcome["test_rows"]
    assert counts["trained_on"] > 20 and counts["scored"] + counts["trained_on"] == 240
    with fresh_file.open() as file:
        lines = list(csv.reader(file))
    for row in outcome["broken"]:
        assert lines[row["line"] - 1] == [row["input"]["text"], row["reference"], row["id"]]


def test_a_merge_is_fair_in_either_order(router, tmp_path):
    file = UserFile(str(write_csv(tmp_path / "fresh.csv", router.fresh)))
    forth, back = diff_versions("router", "2", "3", file), diff_versions("router", "3", "2", file)
    answers = load_model("router@2").predict([text for text, _ in router.fresh])
    right = [
        (answer["prediction"] == "animal") == (label == "animal")
        for answer, (_, label) in zip(answers, router.fresh, strict=True)
    ]
    assert forth["scores"]["accuracy"]["a"] == pytest.approx(sum(right) / len(right), abs=0.02)
    for metric, scores in forth["scores"].items():
        assert (scores["a"], scores["b"]) == (
            back["scores"][metric]["b"],
            back["scores"][metric]["a"],
        )
    assert [row["line"] for row in forth["fixed"]] == [row["line"] for row in back["broken"]] != []
    assert (forth["scores"]["accuracy"]["better"], back["scores"]["accuracy"]["better"]) == (
        "b",
        "a",
    )
    merged = {"added": [], "removed": [], "renamed": {"fruit": "thing", "tool": "thing"}}
    assert forth["data"]["classes"] == back["data"]["classes"] == merged
    assert [row["key"] for row in forth["settings"]] == ["labels.map"]


def test_without_the_test_rows_it_says_what_to_do(router, tmp_path):
    data = router.runs[1]["transform"].path
    data.rename(tmp_path / "aside")
    try:
        with pytest.raises(InputError, match=r"version 2 are gone.*diff router 2 1 --on FILE"):
            diff_versions("router", "2", "1", None)
    finally:
        (tmp_path / "aside").rename(data)


def test_a_version_is_not_compared_with_itself(router):
    with pytest.raises(InputError, match="both version 2"):
        diff_versions("router", "2", "v2", None)
