"""`corpusmill evaluate`, and reading a user's file for a model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner
from workshop import labelled_rows, translated_rows, write_csv

from corpusmill import InputError, load_model
from corpusmill.api.history import unseen
from corpusmill.api.history.evaluating import evaluate_file
from corpusmill.api.history.models import open_model
from corpusmill.cli.commands import app
from corpusmill.cli.file_options import user_file
from corpusmill.cli.history import show_evaluation
from corpusmill.data.shards import read_shard
from corpusmill.evaluation.answer_changes import paired_scores, row_changes
from corpusmill.evaluation.labelled_rows import read_labelled
from corpusmill.evaluation.user_file import UserFile

ROWS = [("a red plum", "fruit"), ("the café dog", "animal")]
NAMED_COLUMNS = {"columns": {"text": "message", "label": "queue"}}


def read_rows(router, path, recipe=None, **flags):
    model = open_model("router@2")
    given = dict.fromkeys(("columns", "corpus", "encoding", "settings")) | flags
    file = user_file(str(path), **given)
    recipe = {"data": {"tickets": recipe}} if recipe else model.recipe
    table = read_labelled(file, model.predictor.config, recipe, "tickets").tables["tickets"]
    return list(zip(table["text"].to_pylist(), table["label"].to_pylist(), strict=True))


def files_in(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


def test_it_scores_the_unseen_rows_and_changes_nothing(router, tmp_path):
    trained = [(text.upper(), label) for text, label in router.rows[:50]]
    secret = ("zanzibar's [red] cherry", "fruit")
    file = write_csv(tmp_path / "week.csv", [secret, *router.fresh, *trained, secret, ("dog", "")])
    before = files_in(router.home)
    process = CliRunner().invoke(app, ["evaluate", "router@2", str(file), "--json"])
    outcome = json.loads(process.stdout)
    after = files_in(router.home)
    changed = [path for path in after if after[path] != before.get(path)]
    assert not [path for path in changed if {"mlflow", "artifacts"} & set(path.parts)]
    assert not [path for path in changed if b"zanzibar" in after[path]]
    counts = outcome["test_rows"]
    assert (counts["copies"], outcome["skipped"]) == (1, {"empty label": 1})
    assert counts["trained_on"] > 25 and counts["scored"] + counts["trained_on"] == 251
    assert outcome["metrics"]["accuracy"] == pytest.approx(1 - outcome["wrong"] / counts["scored"])
    low, high = outcome["intervals"]["accuracy"]
    assert low < outcome["metrics"]["accuracy"] < high < 1
    assert outcome["classes"][0]["class"] == "fruit"
    assert {"line": 2, "reference": "fruit", "prediction": "animal"} in [
        {key: row[key] for key in ("line", "reference", "prediction")}
        for row in outcome["mistakes"]
    ]


def test_the_models_map_applies_to_the_labels(router, tmp_path, capsys, caplog):
    rows = [*router.fresh, ("win a prize", "SPAM"), ("[bold]a red car\x1b[0m", "vehicle")]
    outcome = evaluate_file("router@3", UserFile(str(write_csv(tmp_path / "week.csv", rows))))
    answers = load_model("router@3").predict([text for text, _ in router.fresh])
    wanted = ["animal" if label == "animal" else "thing" for _, label in router.fresh]
    right = sum(a["prediction"] == label for a, label in zip(answers, wanted, strict=True))
    assert outcome["metrics"]["accuracy"] == pytest.approx(right / 201)
    assert sum(outcome["skipped"].values()) == 1 and "'vehicle'" in caplog.text
    show_evaluation(outcome)
    shown = capsys.readouterr().out
    assert "[bold]a red" in shown and "\x1b" not in shown and "line 203" in shown


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        (("message", "queue"), {}),
        (("Text", "Label"), {}),
        (("message", "label"), {}),
        (("message", "team"), {"columns": ["label=team"]}),
    ],
)
def test_columns_are_found_by_the_recipe_by_role_or_by_flag(router, tmp_path, header, flags):
    assert read_rows(router, write_csv(tmp_path / "rows.csv", ROWS, header), **flags) == ROWS


def test_the_recipes_columns_come_before_columns_named_like_roles(router, tmp_path):
    rows = [(*row, "tool") for row in ROWS]
    file = write_csv(tmp_path / "rows.csv", rows, ("message", "queue", "label"))
    assert read_rows(router, file) == ROWS


def test_the_recipes_read_options_apply_only_where_they_fit(router, tmp_path):
    options = {"columns": {"text": 1, "label": 0}, "header": False, "encoding": "cp1252"}
    recipe = {**options, "train": {"path": ["/old/rows.csv"]}}
    like_training = tmp_path / "old.csv"
    like_training.write_bytes("".join(f"{b},{a}\n" for a, b in ROWS).encode("cp1252"))
    assert read_rows(router, like_training, recipe) == ROWS
    assert read_rows(router, write_csv(tmp_path / "new.csv", ROWS), recipe) == ROWS


def test_flags_give_read_options_and_line_aligned_files(router, tmp_path):
    file = tmp_path / "rows.txt"
    file.write_bytes("".join(f"{a}|{b}\n" for a, b in ROWS).encode("cp1252"))
    flags = {"columns": ["text=0", "label=1"], "settings": ["delimiter=|", "header=false"]}
    assert read_rows(router, file, encoding="cp1252", **flags) == ROWS
    with pytest.raises(InputError, match="--encoding"):
        read_rows(router, file, **flags)
    (tmp_path / "texts").write_text("".join(f"{text}\n" for text, _ in ROWS))
    (tmp_path / "labels").write_text("".join(f"{label}\n" for _, label in ROWS))
    assert read_rows(router, tmp_path / "texts", settings=[f"label={tmp_path}/labels"]) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("body,team\na dog,animal\n", "Add `--column text=NAME --column label=NAME`"),
        ("message,queue\na dog,animal\na cat,animal,7\n", "line 3"),
        ("text,label\na dog,7\n", "None of its labels"),
        ("text,label\n", "no rows to score"),
        (None, "no such file.$"),
    ],
)
def test_a_file_that_cannot_be_scored_is_refused_with_the_cause(router, tmp_path, content, message):
    if content:
        (tmp_path / "rows.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        evaluate_file("router@2", UserFile(str(tmp_path / "rows.csv")))


def test_the_recipes_own_metrics_are_scored_where_they_can_be_imported(router, caplog, tmp_path):
    def with_metric(target):
        settings = {"evaluate": {"metrics": [target], "metric": target.partition(":")[2]}}
        return replace(open_model("router@2"), card={"settings": settings})

    model = with_metric("sklearn.metrics:zero_one_loss")
    rows = unseen.read_file(
        UserFile(str(router.folder / "tickets.csv"), NAMED_COLUMNS), model, tmp_path
    )
    results = unseen.answer(model, model, rows)[:9]
    right = [replace(result, prediction=result.reference) for result in results]
    wrong = [replace(result, prediction="none") for result in results]
    scores = paired_scores(model.predictor.objective, wrong, right, model.custom_metrics)
    assert model.deciding_metric(results) == "zero_one_loss"
    assert (scores["zero_one_loss"]["change"], scores["zero_one_loss"]["interval"]) == (-1, None)
    assert with_metric("gone:cost").deciding_metric(results) != "cost"
    assert "'gone:cost'" in caplog.text and "PYTHONPATH" in caplog.text


def test_training_rows_alone_give_no_score(router, tmp_path):
    data = router.runs[2]["transform"]
    rows = read_shard(data.fetch(next(iter(data.under("train"))))).to_pylist()
    file = write_csv(tmp_path / "rows.csv", [(row["text"], row["label"]) for row in rows])
    with pytest.raises(InputError, match=f"trained on all of these {len(rows)} rows"):
        evaluate_file(str(router.runs[2]["finetune"].folder / "model"), UserFile(str(file)))


@pytest.fixture(scope="module")
def stored_exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    archive = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
    shutil.unpack_archive(archive, folder, filter="data")
    return folder / "exports"


TEXTS = [f"{text} there here the" for text, _ in labelled_rows(12, seed=5)]
RECORDS = {
    "text-classification": [{"text": text, "label": "fruit"} for text in TEXTS],
    "token-classification": [
        {"tokens": text.split(), "tags": ["B-fruit"] + ["O"] * text.count(" ")} for text in TEXTS
    ],
    "question-answering": [
        {"question": "is there a", "context": text, "answers": text.split()[0]} for text in TEXTS
    ],
    "seq2seq": [{"source": f"{a} a", "target": b} for a, b in translated_rows(12)],
    "causal-lm": [{"source": text, "target": "a fruit"} for text in TEXTS],
    "masked-lm": [{"text": text} for text in TEXTS],
    "token-detection": [{"text": text} for text in TEXTS],
}


@pytest.mark.parametrize("task", RECORDS)
def test_an_export_of_each_task_is_scored_and_compared(task, stored_exports, tmp_path, capsys):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in RECORDS[task]))
    folder, file = str(stored_exports / task / "model"), UserFile(str(path))
    outcome = evaluate_file(folder, file)
    assert outcome["test_rows"]["scored"] == 12 and outcome["intervals"][outcome["metric"]]
    json.dumps(outcome, allow_nan=False)
    show_evaluation(outcome)
    assert outcome["metric"] in capsys.readouterr().out
    model = open_model(folder)
    results = unseen.answer(model, model, unseen.read_file(file, model, tmp_path))
    objective = model.predictor.config.objective()
    scores = paired_scores(objective, results, results, {})
    assert {metric: row["b"] for metric, row in scores.items()} == outcome["metrics"]
    assert all(row["interval"] == [0, 0] for row in scores.values())
    assert not any(row_changes(objective, results, results).values())
