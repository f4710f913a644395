"""Every way to ask a model gives its calls as structures."""

import csv
import json

import mlflow
import openpyxl
import pandas
import pyarrow.parquet as pq
import pytest
from mlflow.pyfunc.scoring_server import invocations
from serving.chat_models import GREETING, TOOLS, call, says, user
from serving.lab import edited_copy
from typer.testing import CliRunner

from corpusmill import load_model
from corpusmill.api.hub_card.snippet import snippet
from corpusmill.cli.commands import app
from corpusmill.inference.export_config import ExportConfig
from corpusmill.tracking.packaging import save_pyfunc

TEXTS = ["hello", "weather in Köln", "wake me"]
INPUTS = [{"messages": [user(text)], "tools": TOOLS} for text in TEXTS]
CALLS = [[], [call("weather", city="Köln")], [call("timer", minutes=5)]]
ANSWERS = [
    {"prediction": text, "tool_calls": calls}
    for text, calls in zip([GREETING, "", "One moment."], CALLS, strict=True)
]


@pytest.fixture(scope="module")
def with_own_tools(caller, tmp_path_factory):
    """As if the recipe had named a file of tools."""
    folder = tmp_path_factory.mktemp("tools") / "model"
    with edited_copy(caller, folder) as config:
        config["facts"]["tools"] = json.dumps(TOOLS)
    return folder


def predict(*arguments, stdin=None):
    result = CliRunner().invoke(app, ["predict", *map(str, arguments)], input=stdin)
    assert result.exit_code == 0, result.output
    return result.stdout.splitlines()


def test_a_line_with_calls_is_json(with_own_tools):
    first, *others = predict(with_own_tools, stdin="\n".join(TEXTS))
    assert [first, *map(json.loads, others)] == [GREETING, *ANSWERS[1:]]
    lines = predict(with_own_tools, "--json", stdin="\n".join(TEXTS))
    assert [json.loads(line)["tool_calls"] for line in lines] == CALLS


def read_rows(file):
    if file.suffix == ".parquet":
        return pq.read_table(file).to_pylist()
    if file.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(file).active.values
        return [dict(zip(names, row, strict=True)) for row in rows]
    with file.open(encoding="utf-8") as lines:
        return list(csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines))


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "jsonl"])
def test_a_table_has_each_rows_own_arguments(caller, tmp_path, extension):
    # A model that never learnt tools gets the columns too, if a later row offers it some.
    with edited_copy(caller, tmp_path / "model") as config:
        del config["facts"]["tool_calls"]
    rows = [{"messages": [user("hello")]}, *INPUTS[1:]]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    predict(tmp_path / "model", tmp_path / "in.jsonl", "--output", tmp_path / f"out.{extension}")
    written = read_rows(tmp_path / f"out.{extension}")
    cells = [row["tool_calls"] for row in written]
    assert (cells if extension == "jsonl" else list(map(json.loads, cells))) == CALLS
    assert {str(row["malformed_call"]).lower() for row in written} == {"false"}


def test_python_and_mlflow(caller, tmp_path):
    assert load_model(caller).predict(INPUTS) == ANSWERS
    save_pyfunc(caller, tmp_path / "model")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    assert model.predict(INPUTS) == model.predict(pandas.DataFrame(INPUTS)) == ANSWERS
    for key in ("inputs", "dataframe_records"):
        served = invocations(json.dumps({key: INPUTS}), "application/json", model, None).response
        assert json.loads(served)["predictions"] == ANSWERS


def test_the_cards_program_gives_the_same_calls(with_own_tools, monkeypatch):
    program = snippet(with_own_tools, ExportConfig.read(with_own_tools), "rows")
    monkeypatch.chdir(with_own_tools)
    exec(program, names := {})
    result = [says("", call("weather", city="Rome")), {"role": "tool", "content": "sun"}]
    inputs = [{"messages": [user(text)]} for text in (*TEXTS, "both")]
    inputs.append({"messages": [user("weather in Oslo")], "tools": []})
    inputs.append({"messages": json.loads(json.dumps([user("weather in Rome"), *result]))})
    answers = [names["predict"](**given) for given in inputs]
    assert answers == load_model(with_own_tools).predict(inputs) and answers[:3] == ANSWERS
    for broken in ('<tool_call>{"name": "a"}', '<tool_call>{"name": "a", "arguments": {}} b'):
        answer = {"prediction": broken, "tool_calls": [], "malformed_call": True}
        assert names["with_calls"](broken) == answer
