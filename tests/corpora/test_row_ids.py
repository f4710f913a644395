"""`columns.id`."""

import json

import pytest
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill.evaluation.locations import read_locations
from corpusmill.recipe import load_recipe
from corpusmill.report import DataReport
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview
from corpusmill.steps.reports import evaluation_page, evaluation_reports
from corpusmill.utils.errors import InputError

ROWS = [(f"T-{number}", *row) for number, row in enumerate(labelled_rows(150))]
WITH_ID = "data.things.columns.id=ticket"


def recipe(folder, rows=ROWS, **settings):
    write_csv(folder / "rows.csv", rows, ("ticket", "text", "label"))
    data = {"things": {"train": "rows.csv"}}
    return write_recipe(folder, task="text-classification", data=data, **settings)


def test_an_id_changes_nothing_that_a_model_gets(tmp_path):
    file = recipe(tmp_path, [*ROWS, *[("copy", *row[1:]) for row in ROWS]], transforms=["dedupe"])
    without, with_id = (
        run_until(job_of(file, *overrides), "transform")["transform"]
        for overrides in ([], [WITH_ID])
    )
    for split in ("train", "valid", "test", "valid-as-read"):
        assert with_id.under(split) == without.under(split) != {}
    assert "id" not in next(preview(load_recipe(file), "train"))


def test_each_row_keeps_its_own_id(tmp_path):
    rows = [*ROWS[:9], *[(f"copy {n}", *ROWS[n][1:]) for n in range(9)], *ROWS[9:]]
    file = recipe(tmp_path, [*rows, ("<odd>", "the cow", "Animal")], transforms=["dedupe"])
    job = job_of(file, WITH_ID)
    data = run_until(job, "transform")["transform"]
    texts = {row[0]: row[1] for row in rows} | {"<odd>": "the cow"}
    for split in ("train", "valid", "test"):
        shown = list(preview(job.recipe, split))
        assert shown and all(texts[row["id"]] == row["text"] for row in shown)
    located = read_locations(job, data)["things"]
    assert [each.id for each in located] == [row["id"] for row in shown]
    assert all(list(texts)[each.line - 2] == each.id for each in located)
    page = DataReport(job, data).html()
    assert "(id copy " in page and "line 161 (id &lt;odd&gt;)" in page


def test_predictions_and_mistakes_have_the_id_as_written(tmp_path, tiny_bert, in_process):
    rows = [(f"{number:04}", *row[1:]) for number, row in enumerate(ROWS)]
    file = recipe(tmp_path, rows, model={"base": str(tiny_bert)}, train={"steps": 1})
    job = job_of(file, WITH_ID)
    done = run_until(job, "evaluate")
    reports = evaluation_reports(job, done)
    lines = reports.fetch("reports/predictions.jsonl").read_text().splitlines()
    table = reports.read_json("reports/worst.json")
    worst = [dict(zip(table["columns"], cells, strict=True)) for cells in table["data"]]
    for found in (list(map(json.loads, lines)), worst):
        assert found and all(each["id"] == rows[each["line"] - 2][0] for each in found)
    assert f"id <bdi>{worst[0]['id']}</bdi>" in evaluation_page(job, done)


def test_errors_about_a_row_give_its_id(tmp_path):
    file = recipe(tmp_path, [*ROWS, ("T-bad", "no label", "")])
    with pytest.raises(InputError, match=r"rows.csv, line 152 \(id T-bad\): 'label' is empty"):
        run_until(job_of(file, WITH_ID, "data.things.empty=error"), "ingest")
    file = recipe(tmp_path, [*ROWS, ("T-bad", "odd", "plant")], holdout=False)
    job = job_of(file, WITH_ID, "labels.names=[animal, food, fruit, tool]")
    with pytest.raises(InputError, match=r"line 152 \(id T-bad\)"):
        infer_config(job, run_until(job, "transform")["transform"])


def test_a_missing_id_column_is_named(load, write):
    file = write("rows.csv", "text,label\na,b\n")
    with pytest.raises(InputError, match=r"no column 'key' for `columns\.id`"):
        load("classify", file, columns={"id": "key"})
    assert load("classify", file, columns={"id": []}).records == [{"text": "a", "label": "b"}]


def test_ids_of_spans_and_of_merged_annotations(load, write):
    records = [{"key": n, "text": "in Oslo", "spans": [[3, n, "LOC"]]} for n in (7, 99)]
    file = write("spans.jsonl", json.dumps(records[0]))
    assert load("spans", file, columns={"id": "key"}).records[0]["_id"] == "7"
    file = write("spans.jsonl", "\n".join(map(json.dumps, records)))
    with pytest.raises(InputError, match=r"line 2 \(id 99\)"):
        load("spans", file, columns={"id": "key"})
    file = write(
        "a.csv", "id,annotation_id,annotator,lead_time,text,label\n1,5,1,1,a,b\n1,6,2,1,a,b\n"
    )
    merged = load("classify", file, columns={"id": "annotation_id"})
    assert merged.records == [{"text": "a", "label": "b", "_id": "5"}]
