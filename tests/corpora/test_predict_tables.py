"""`predict` on tables: every row and value comes back, with the answer of the library."""

import csv
import gzip
import io
import json
import shutil
import tarfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape
from workshop import labelled_rows, write_csv

from corpusmill import InputError, load_model
from corpusmill.api.history.models import NamedModel
from corpusmill.api.tables import xlsx
from corpusmill.cli import predicting_files
from corpusmill.cli.commands import app
from corpusmill.inference.predictor import Predictor

SAMPLE = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
ANSWER = ["prediction", "score", "ranking", "truncated"]


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    with tarfile.open(SAMPLE) as archive:
        wanted = (each for each in archive if each.name.startswith("./exports"))
        archive.extractall(folder, wanted, filter="data")
    return {each.name: each / "model" for each in (folder / "exports").iterdir()}


@pytest.fixture
def classifier(exports):
    return exports["text-classification"]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(capsys, monkeypatch):
    def run(*arguments, stdin=""):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        capsys.readouterr()
        status = app(["predict", *map(str, arguments)], standalone_mode=False)
        out, err = capsys.readouterr()
        return SimpleNamespace(exit_code=status, stdout=out, stderr=err)

    return run


def written(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def json_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def sheet_of(name):
    return list(openpyxl.load_workbook(name).active.iter_rows())


def changed_copy(export, **changes):
    """The same weights under another config."""
    copy = shutil.copytree(export, Path("changed"))
    card = copy / "corpusmill/card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | changes))
    return copy


def test_each_row_comes_back_in_order_with_its_values(predict, classifier):
    rows = [(f"{n:05}", text, "1.50") for n, (text, _) in enumerate(labelled_rows(2100))]
    rows[1] = ("007", "", "no text")
    rows[2] = ("", "", "")
    rows[3] = ("8", 'a "red"\r\nplum', " two\rlines ")
    write_csv(Path("in.csv"), rows, ("id", "text", "price"))
    result = predict(classifier, "in.csv", "--output", "out.csv")
    out = csv_rows(Path("out.csv").read_bytes().decode())
    assert list(out[0]) == ["id", "text", "price", *ANSWER]
    assert [(row["id"], row["text"], row["price"]) for row in out] == rows
    assert [[row[name] for name in ANSWER] for row in out[1:3]] == [[""] * 4] * 2
    picked = [out[0], out[3], *out[-80:]]
    expected = load_model(classifier).predict([row["text"] for row in picked])
    assert [row["prediction"] for row in picked] == [each["prediction"] for each in expected]
    assert float(out[-1]["score"]) == pytest.approx(expected[-1]["score"], abs=1e-4)
    assert result.stdout == "" and "Wrote 2,100 rows to out.csv: 2 empty." in result.stderr


def test_every_task_answers_as_the_library_does(predict, exports):
    for task, export in exports.items():
        inputs = json.loads((export.parent / "answers.json").read_text())["inputs"]
        [role, *_] = Predictor(export).shape.usual
        role = {"tokens": "text", "messages": "source"}.get(role, role)
        rows = [each if isinstance(each, dict) else {role: each} for each in inputs]
        names = ["id", *rows[0]]
        cells = [("0", *[""] * len(rows[0])), *(("1", *row.values()) for row in rows)]
        write_csv(Path("in.csv"), cells, names)
        expected = [None, *(each["prediction"] for each in load_model(export).predict(inputs))]
        predict(export, "in.csv", "--output", "out.parquet")
        assert pq.read_table("out.parquet")["prediction"].to_pylist() == expected, task


def test_the_recipes_columns_are_found_in_untidy_files(predict, classifier, monkeypatch):
    columns = {"id": "ticket", "text": "message", "label": "queue"}
    tickets = {"columns": columns, "train": {"path": ["tickets.csv"]}}
    version = NamedModel("version 2", classifier, {"settings": {"data": {"tickets": tickets}}})
    monkeypatch.setattr(predicting_files, "open_model", {"router@2": version}.get)
    table = "Export of March\n\nticket;message;note\nT1;my old dog;é\nT2;a red plum;\n"
    written("a.csv.gz", gzip.compress(table.encode("cp1252")))
    written("b.csv.gz", gzip.compress(b"message,team\nmy big saw,x\n"))
    result = predict("router@2", "*.csv.gz", "--encoding", "cp1252")
    assert [list(row.values())[:5] for row in csv_rows(result.stdout)] == [
        ["T1", "my old dog", "é", "", "animal"],
        ["T2", "a red plum", "", "", "fruit"],
        ["", "my big saw", "", "x", "tool"],
    ]
    assert "line above the header (1)" in result.stderr


def test_a_column_can_be_named_and_a_missing_one_is_explained(predict, classifier):
    written("in.csv", "id,body,label\n1,my old dog,\n")
    with pytest.raises(InputError, match=r"'id', 'body', 'label'.*--column text=NAME"):
        predict(classifier, "in.csv")
    result = predict(classifier, "in.csv", "--column", "text=body", "--column", "label=label")
    assert csv_rows(result.stdout)[0]["prediction"] == "animal"


def test_an_input_column_is_never_overwritten(predict, classifier):
    written("in.csv", "text,Score,prediction,prediction_2,a,a\nmy old dog,1,x,y,b,c\n")
    [row] = csv_rows(predict(classifier, "in.csv", "--probabilities").stdout)
    assert list(row.values())[:7] == ["my old dog", "1", "x", "y", "b", "c", "animal"]
    assert list(row)[5:8] == ["a_2", "prediction_3", "score_2"]
    assert list(row)[-3:] == [f"probability_{name}" for name in ("animal", "fruit", "tool")]
    assert row["probability_animal"] == row["score_2"]


def test_an_abstention_is_no_answer_and_a_cut_input_is_marked(predict, classifier):
    model = changed_copy(classifier, max_length=8)
    written("in.csv", f"text\nmy old dog\n\n{'a dog ' * 90}\n\n")
    out = json_rows(predict(model, "in.csv", "--json").stdout)
    assert [row["truncated"] for row in out] == [False, None, True]
    abstention = {"precision": 0.99, "threshold": None, "answered": 0, "right": 0}
    calibration = {"format": 1, "abstention": abstention}
    (model / "corpusmill/calibration.json").write_text(json.dumps(calibration))
    result = predict(model, "in.csv")
    row = csv_rows(result.stdout)[0]
    assert (row["prediction"], row["abstain"], row["best_guess"]) == ("", "true", "animal")
    assert "1 empty, 2 too unsure to answer, 1 truncated" in result.stderr


def test_parquet_keeps_its_types(predict, classifier):
    features = {"label": {"_type": "ClassLabel", "names": ["a", "b"]}}
    table = pa.table(
        {
            "text": pa.array(["my old dog", None]).dictionary_encode(),
            "label": pa.array([-1, 1], pa.int8()),
            "when": pa.array([1, None], pa.timestamp("ns", "Europe/Paris")),
            "price": pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)),
            "weight": pa.array([0.1, None], pa.float32()),
            "tags": pa.array([[], None], pa.list_(pa.struct([("a", pa.binary())]))),
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    pq.write_table(table, "in.parquet")
    predict(classifier, "in.parquet", "--output", "out.parquet")
    out = pq.read_table("out.parquet")
    assert out.select(table.column_names).equals(pq.read_table("in.parquet"))
    assert out["prediction"].to_pylist() == ["animal", None] and out["score"].type == pa.float64()
    first = json_rows(predict(classifier, "in.parquet", "--json").stdout)[0]
    assert (first["label"], first["price"], first["weight"]) == (-1, "1.50", 0.1)


def test_json_keys_and_types_that_come_late_are_kept(predict, classifier):
    rows = [{"text": "", "id": 2**60 + 1, "n": 1, "o": {}}] * 2100
    rows.append({"text": "a red plum", "id": 0.5, "n": 0.5, "late": [1]})
    written("in.jsonl", "\n".join(map(json.dumps, rows)))
    predict(classifier, "in.jsonl", "--output", "out.parquet")
    first, *_, last = pq.read_table("out.parquet").to_pylist()
    assert [first[name] for name in ("id", "n", "o", "late")] == [str(2**60 + 1), 1, "{}", None]
    assert [last[name] for name in ("id", "n", "late", "prediction")] == ["0.5", 0.5, [1], "fruit"]


def test_a_table_without_rows_keeps_its_header(predict, classifier):
    assert predict(classifier, written("in.csv", "id,text\n")).stdout.split() == [
        ",".join(["id", "text", *ANSWER])
    ]


def test_text_stays_text_in_a_spreadsheet(predict, classifier):
    texts = ["=1+1", "+cmd|x", "-a dog", "@SUM(A1)", "#N/A", "007", "a\x0bb_x0041_", "9" * 18]
    write_csv(Path("in.csv"), [(text, "-5") for text in texts], ("text", "=n"))
    predict(classifier, "in.csv", "--output", "out.xlsx")
    header, *rows = sheet_of("out.xlsx")
    assert [(unescape(row[0].value), row[0].data_type) for row in rows] == [(t, "s") for t in texts]
    assert header[1].data_type == "s" and {row[1].value for row in rows} == {-5}
    result = predict(classifier, "in.csv")
    out = csv_rows(result.stdout)
    assert [row["text"] for row in out] == [*(f"'{text}" for text in texts[:4]), *texts[4:]]
    assert {row["'=n"] for row in out} == {"-5"} and "formulas" in result.stderr
    assert [
        row["text"] for row in json_rows(predict(classifier, "in.csv", "--json").stdout)
    ] == texts


def test_a_worksheets_cells_keep_their_types(predict, classifier):
    workbook = openpyxl.Workbook()
    workbook.active.append(["notes"])
    sheet = workbook.create_sheet("March")
    sheet.append(["text", "code", "n", "when", "day", "done", "none"])
    sheet.append(["my old dog", "123", 1.5, datetime(2026, 3, 1, 9, 30), date(2026, 3, 2), True])
    workbook.save("in.xlsx")
    predict(classifier, "in.xlsx", "--output", "out.xlsx")
    before = [cell.value for cell in openpyxl.load_workbook("in.xlsx")["March"][2]]
    assert [cell.value for cell in sheet_of("out.xlsx")[1]][:8] == [*before, "animal"]
    assert csv_rows(predict(classifier, "in.xlsx").stdout)[0]["day"] == "2026-03-02"


def test_what_cannot_be_written_is_refused_before_the_model_runs(predict, classifier, monkeypatch):
    monkeypatch.setattr(Predictor, "predict", lambda *_: pytest.fail("The model ran."))
    monkeypatch.setattr(xlsx, "MAX_ROWS", 2)
    Path("link.csv").symlink_to("in.csv")
    for content, output, problem in [
        (f"text\na\n{'😀' * 20_000}\n", "out.xlsx", "line 3: 'text' has more than the 32,767"),
        ("text\na\nb\nc\n", "out.xlsx", "at most 2 rows"),
        ("id,text\n" + "1,a\n" * 3000 + "1,a,b\n", "out.csv", "line 3002: this row has 3 cell"),
        ("text\na\n", "link.csv", "is an input too"),
        ("text\na\n", "out.txt", "ends in one of .csv"),
        ("text\na\n", "missing/out.csv", "cannot write into its folder"),
    ]:
        with pytest.raises(InputError, match=problem):
            predict(classifier, written("in.csv", content), "--output", output)
        assert {file.name for file in Path().iterdir()} == {"in.csv", "link.csv"}


@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.xlsx"])
def test_ctrl_c_leaves_the_old_file(predict, classifier, output, monkeypatch):
    def stop_at_the_end(self, inputs, corpus):
        if {"text": "last"} in inputs:
            raise KeyboardInterrupt
        return real(self, inputs, corpus)

    real = Predictor.predict
    monkeypatch.setattr(Predictor, "predict", stop_at_the_end)
    written("in.csv", "id,text\n1,a dog\n" + "2,\n" * 2600 + "3,last\n")
    assert predict(classifier, "in.csv", "--output", written(output, "old")).exit_code == 130
    assert Path(output).read_text() == "old"
    assert {file.name for file in Path().iterdir()} == {"in.csv", output}


def test_lines_get_a_line_each(predict, classifier):
    lines = "my old dog\n\na red plum\n"
    written("in.txt.gz", gzip.compress(lines.encode()))
    for name in (written("in.txt", lines), written("in.csv", lines), "in.txt.gz"):
        assert predict(classifier, name).stdout == "animal\n\nfruit\n"
    with pytest.raises(InputError, match="--column text=NAME"):
        predict(classifier, written("in.csv", f"message\n{lines}"))
    with pytest.raises(InputError, match="pipe it in"):
        predict(classifier, "is it a dog?")
    result = predict(classifier, "--output", "out.tsv", "--json", stdin=lines)
    assert [line.split("\t")[:2] for line in Path("out.tsv").read_text().splitlines()] == [
        ["text", "prediction"],
        ["my old dog", "animal"],
        ["", ""],
        ["a red plum", "fruit"],
    ]
    assert json.loads(result.stdout).items() >= {"rows": 3, "empty": 1}.items()


def test_pairs_are_lines_without_a_header_and_a_table_with_one(predict, exports):
    model, pair = exports["question-answering"], "is there a\tmy old horse was here\n"
    assert predict(model, written("in.tsv", pair)).stdout == "horse\n"
    for name in ("in.tsv", "in.txt"):
        printed = predict(model, written(name, f"question\tcontext\n{pair}")).stdout.splitlines()
        assert [line.split("\t")[2] for line in printed] == ["prediction", "horse"]


def test_json_lines_by_role_print_as_lines_do(predict, classifier):
    written("in.jsonl", '{"id": 7, "score": 1, "text": "my old dog"}\n\n{"text": "a red plum"}\n')
    assert predict(classifier, "in.jsonl").stdout == "animal\nfruit\n"
    first, second = json_rows(predict(classifier, "in.jsonl", "--json").stdout)
    assert list(second) == ["text", "prediction", "score", "ranking"]
    assert (first["id"], first["input_score"]) == (7, 1) and first["score"] < 1


def test_words_in_rows_are_tagged_as_sentences(predict, exports):
    model, words = exports["token-classification"], ["my", "big", "saw", "was", "here"]
    [expected] = load_model(model).predict([words])
    rows = [(n if word == "my" else "", word) for n in range(420) for word in words]
    write_csv(Path("in.csv"), rows, ("Sentence #", "Word"))
    out = csv_rows(predict(model, "in.csv", "--column", "tokens=Word").stdout)
    assert [row["prediction"] for row in out] == expected["tags"] * 420
    assert [float(row["score"]) for row in out] == pytest.approx(expected["scores"] * 420, abs=1e-4)
    with pytest.raises(InputError, match="nothing marks the sentences"):
        predict(model, written("in.csv", "\n".join(["tokens", *words])))


def test_a_chat_gets_its_system_column(predict, exports, monkeypatch):
    asked, real = [], Predictor.predict
    monkeypatch.setattr(
        Predictor, "predict", lambda self, rows, corpus: asked.extend(rows) or real(self, rows)
    )
    written("in.csv", "system,source\nbe a dog,my old horse\nbe a dog,\n")
    out = csv_rows(predict(exports["causal-lm"], "in.csv").stdout)
    assert [turn["content"] for turn in asked[-1]["messages"]] == ["be a dog", "my old horse"]
    assert [row["truncated"] == "" for row in out] == [False, True]


def test_untranslated_entries_are_rows(predict, exports):
    written("in.po", 'msgid "old cat"\nmsgstr ""\n')
    [row] = csv_rows(predict(exports["seq2seq"], "in.po").stdout)
    assert (row["source"], row["target"], row["prediction"]) == ("old cat", "", "alt katze")
