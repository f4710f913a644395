"""The file and line of each test row, from the user's files to the reports."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from in_process import train_here
from workshop import classifier_recipe, job_of, labelled_rows, write_csv

from corpusmill import InputError
from corpusmill.data import shards
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.locations import read_locations
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.reports import evaluation_page, evaluation_reports

TASK = "text-classification"


def test_held_out_rows_are_found_in_their_files(run, write, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 50)
    files = {}
    for name in ("a.jsonl", "b.jsonl"):
        rows = ({"text": f"{name} {n % 150}", "label": "xyz"[n % 3]} for n in range(200))
        files[name] = ["", *map(json.dumps, rows)]
        write(name, files[name])
    sections = {"holdout": {"test": 0.2}, "transforms": ["dedupe"], "labels": {"map": {"z": None}}}
    job, done = run({"train": "*.jsonl"}, task=TASK, **sections)
    tested = [
        shards.read_shard(each.path) for each in PreparedData(done["transform"]).shards("test")
    ]
    texts = pa.concat_tables(tested)["text"].to_pylist()
    assert {text.split()[0] for text in texts} == set(files)
    locations = read_locations(job, done["transform"])["main"]
    for text, (file, unit, line, _) in zip(texts, locations, strict=True):
        in_file = files[file.removeprefix(f"{tmp_path}/")][line - 1]
        assert (unit, json.loads(in_file)["text"]) == ("line", text)


def test_a_file_without_lines_has_rows_or_records(run, report, write, tmp_path):
    rows = [{"text": text, "label": label} for text, label in (("a", "x"), ("b", "y"), ("a", "x"))]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    (tmp_path / "rows.json").write_text(json.dumps(rows, indent=1))
    other, tested = {"text": "c", "label": "x"}, ["rows.parquet", "rows.json"]
    job, done = run({"train": write("a.jsonl", [json.dumps(other)]), "test": tested}, task=TASK)
    places = [place[1:] for place in read_locations(job, done["transform"])["main"]]
    assert places == [(unit, n, None) for unit in ("row", "record") for n in (1, 2, 3)]
    page = report({"train": "rows.parquet"}, task=TASK, transforms=["dedupe"]).html()
    assert "row 3" in page and "line 3" not in page
    job, done = run({"train": "rows.parquet"}, task=TASK, labels={"names": ["x", "z"]})
    with pytest.raises(InputError, match=r"rows\.parquet, row 2: "):
        finetune.infer_config(job, done["transform"])


def test_a_row_that_moves_gets_its_new_place_and_no_model_runs(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    tested = write_csv(tmp_path / "gold.csv", [("a cat sat", "unheard"), *labelled_rows(3, seed=1)])
    data = {"things": {"train": "rows.csv", "test": "gold*.csv"}}
    recipe = classifier_recipe(tmp_path, tiny_bert, data=data, train={"steps": 2})

    def reported():
        job = job_of(recipe)
        done = run_until(job, "evaluate")
        reports = evaluation_reports(job, done)
        first = json.loads(reports.fetch("reports/predictions.jsonl").read_text().splitlines()[0])
        worst = reports.read_json("reports/worst.json")["data"]
        [row] = [row for row in worst if row[0] == "a cat sat"]
        assert row[-2:] == [first["file"], first["line"]]
        assert f"line {first['line']}<" in evaluation_page(job, done)
        return done["evaluate"].path, first["file"], first["line"]

    scores, *place = reported()
    assert place == [str(tested), 2]
    tested.write_text(tested.read_text().replace("\n", "\n" * 8, 1))
    assert reported() == (scores, str(tested), 9)
    renamed = tested.rename(tmp_path / "golden.csv")
    assert reported() == (scores, str(renamed), 9)
