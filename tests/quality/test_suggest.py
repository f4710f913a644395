"""`corpusmill suggest`: what it leaves out, and that its output is a training file."""

import csv
import json
import uuid
from collections import Counter
from types import SimpleNamespace

import openpyxl
import pytest
from in_process import train_here
from typer.testing import CliRunner
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import finetune as finetune_rows
from corpusmill.api.suggest import suggesting
from corpusmill.api.suggest.columns import TrainingFile
from corpusmill.cli.commands import app
from corpusmill.corpora.reading import read
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.register import register
from corpusmill.steps.reports import evaluation_reports
from corpusmill.tracking.publisher import Publisher
from corpusmill.utils.errors import InputError

HEADER = ("ticket", "message", "queue")


def router_recipe(folder, base, files):
    columns = {"id": "ticket", "text": "message", "label": "queue"}
    return write_recipe(
        folder,
        name="router",
        task="text-classification",
        data={"tickets": {"train": files, "test": "test.csv", "columns": columns}},
        holdout=False,
        transforms=["lowercase"],
        model={"base": base},
        train={"steps": 30, "learning_rate": 0.005},
    )


@pytest.fixture(scope="module")
def trained(module_home, tiny_bert):
    rows = labelled_rows(400)
    known, test, fresh = [*rows[:200], ("'@anna my dog", "animal")], rows[200:250], rows[250:]
    for name, part in (("train.csv", known), ("test.csv", test)):
        write_csv(module_home / name, [(f"T{n}", *row) for n, row in enumerate(part)], HEADER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(module_home / "home"))
        patch.setattr(finetune, "train_in_child", train_here)
        job = job_of(router_recipe(module_home, tiny_bert, ["train.csv"]))
        artifacts = run_until(job, "evaluate")
        publisher = Publisher(job, uuid.uuid4().hex, "a run", artifacts)
        register(job, artifacts, publisher.run_id)
        publisher.publish(artifacts, reports=evaluation_reports(job, artifacts))
    export = artifacts["finetune"].folder / "model"
    return SimpleNamespace(folder=module_home, export=export, known=known, fresh=dict(fresh))


@pytest.fixture
def router(trained, private_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(trained.folder / "home"))
    return trained


def suggest(*arguments, stdin=None):
    arguments = ["suggest", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, input=stdin, catch_exceptions=False)


def printed_rows(*arguments, **options):
    return list(map(json.loads, suggest(*arguments, "--json", **options).stdout.splitlines()))


def test_rows_that_need_no_label_are_counted_and_never_suggested(router, tmp_path):
    a, b, c, d = list(router.fresh)[:4]
    texts = [a, a, a.upper(), b, " ", router.known[0][0].upper(), "@anna my dog", c]
    rows = [*((text, "") for text in texts), (c, "tool"), (d, "-1")]
    pool = write_csv(tmp_path / "pool.csv", [(n, *row) for n, row in enumerate(rows)], HEADER)
    output = tmp_path / "out.jsonl"
    done = json.loads(suggest("router@1", pool, "--rows", 50, "--output", output, "--json").stdout)
    counts = {"empty": 1, "labelled": 1, "trained_on": 2, "repeated": 3, "not_sampled": 0}
    assert (done["rows"], done["skipped"]) == (3, counts)
    written = list(map(json.loads, output.read_text().splitlines()))
    assert {(row["ticket"], row["message"]) for row in written} == {("0", a), ("3", b), ("9", d)}
    assert list(written[0]) == ["ticket", "message", "guess", "guess_score", "queue"]
    assert {row["queue"] for row in written} == {None}


def test_the_sample_and_the_choice_do_not_depend_on_the_order(router, tmp_path, monkeypatch):
    monkeypatch.setattr(suggesting, "SAMPLE_ROWS", 120)
    texts, choices = list(router.fresh), []
    for number, lines in enumerate((texts, texts[::-1])):
        output = tmp_path / f"{number}.csv"
        arguments = (router.export, "-", "--rows", 10, "--output", output, "--json")
        done = json.loads(suggest(*arguments, stdin="\n".join(lines)).stdout)
        assert (done["candidates"], done["skipped"]["not_sampled"]) == (120, 30)
        choices.append(output.read_text())
    assert choices[0] == choices[1]


def fill_in(path, labels):
    """Label every row but the last three, as a person would."""
    if path.suffix == ".xlsx":
        workbook = openpyxl.load_workbook(path)
        header, *rows = workbook.active.iter_rows()
        assert not [cell for row in rows for cell in row if cell.data_type == "f"]
        text = [cell.value for cell in header].index("message")
        for row in rows[:-3]:
            row[-1].value = labels[row[text].value]
        workbook.save(path)
        return [row[text].value for row in rows[:-3]]
    header, *rows = csv.reader(path.read_text().splitlines())
    assert not [cell for row in rows for cell in row if cell.startswith("=")]
    text = header.index("message")
    for row in rows[:-3]:
        row[-1] = labels[row[text]]
    write_csv(path, rows, header)
    return [row[text] for row in rows[:-3]]


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_the_filled_in_output_is_a_training_file(router, tmp_path, tiny_bert, extension):
    # The pool has other names than the recipe, and another use for two of the recipe's.
    rows = [(text, "=1+1", "old queue", "") for text in router.fresh]
    pool = write_csv(tmp_path / "pool.csv", rows, ("body", "message", "Queue", "checked"))
    output = tmp_path / f"labelled.{extension}"
    columns = ("--column", "text=body", "--column", "label=checked")
    result = suggest("router@1", pool, "--rows", 20, "--output", output, *columns)
    assert "add the file to `data.tickets.train`" in " ".join(result.stderr.split())
    # The labels are no class of the model, so none can have come from its guess.
    labels = {text: f"new {label}" for text, label in router.fresh.items()}
    texts = fill_in(output, labels)

    job = job_of(router_recipe(router.folder, tiny_bert, ["train.csv", output]))
    ingested = run_until(job, "ingest")["ingest tickets"].read_json("report.json")
    assert [each["rows"] for each in ingested["train"]] == [len(router.known), 17]
    skipped = Counter()
    [table] = read(job.parts["tickets"]["train"][1], job.recipe.objective.roles, skipped)
    assert table["text"].to_pylist() == texts
    assert table["label"].to_pylist() == [labels[text] for text in texts]
    assert skipped == {"empty label": 3}


def test_json_lines_keep_their_keys_and_a_folder_takes_the_label_name(router, tmp_path):
    a, b = list(router.fresh)[:2]
    rows = [{"text": a, "guess": 7, "topic": None}, {"text": b, "guess": 8, "topic": "tool"}]
    pool = tmp_path / "pool.jsonl"
    pool.write_text("\n".join(map(json.dumps, rows)))
    [row] = printed_rows(router.export, pool, "--rows", 5, "--column", "label=topic")
    assert list(row) == ["text", "guess", "guess_2", "guess_score", "topic"]
    assert (row["text"], row["guess"], row["topic"]) == (a, 7, None)
    assert {row["guess"] for row in printed_rows(router.export, pool, "--rows", 5)} == {7, 8}


def test_a_multi_label_guess_is_a_list_and_an_empty_list_is_a_label(
    tmp_path, tiny_bert, in_process
):
    rows = [
        {"text": text, "label": [label, *(["red"] if "red" in text else [])]}
        for text, label in labelled_rows(260)
    ]
    finetune_rows(tiny_bert, rows[:100], train={"steps": 5}, output=tmp_path / "model")
    cells = [(row["text"], "[]" if n < 10 else "") for n, row in enumerate(rows[100:])]
    pool = write_csv(tmp_path / "pool.csv", cells)
    chosen = printed_rows(tmp_path / "model", pool, "--rows", 200)
    assert {row["text"] for row in chosen} == {text for text, _ in cells[10:]}
    guessed = {name for row in chosen for name in json.loads(row["guess"])}
    assert guessed and guessed <= {"animal", "fruit", "tool", "red"}


def test_bad_requests_are_refused_with_the_cause(router, tmp_path):
    pool = write_csv(tmp_path / "pool.csv", [(text, "") for text in router.fresh])
    with pytest.raises(InputError, match="exists, and may hold someone's labels"):
        suggest(router.export, pool, "--rows", 5, "--output", pool)
    with pytest.raises(InputError, match="no column 'lable' for the role 'label'"):
        suggest("router@1", pool, "--rows", 5, "--column", "label=lable")
    with pytest.raises(InputError, match="no row is left to suggest: 201 labelled already"):
        suggest("router@1", router.folder / "train.csv", "--rows", 5)
    card = json.loads((router.export / "corpusmill/card.json").read_text())
    card["facts"] |= {"labels": {"kind": "regression", "names": []}, "classes": []}
    (tmp_path / "corpusmill").mkdir()
    (tmp_path / "corpusmill/card.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match="is a model for regression"):
        suggest(tmp_path, pool, "--rows", 5)


@pytest.mark.parametrize(
    "split", [{"sql": "SELECT 1"}, {"path": ["a.tsv"], "columns": {"text": 0, "label": 1}}]
)
def test_a_query_or_positions_leave_no_room_for_another_file(split):
    assert not TrainingFile.of({"data": {"rows": {"train": split}}}, "rows").takes_tables
