"""Rows with tools and calls on their way through the data steps."""

import json

import numpy as np
import pyarrow as pa
import pytest
from workshop import job_of, write_recipe

from corpusmill import load_recipe
from corpusmill.corpora import reader
from corpusmill.corpora.formats import json as json_format
from corpusmill.data import shards
from corpusmill.data.chat_rows import CALLING_MESSAGES, calls_in
from corpusmill.data.prepared import PreparedData
from corpusmill.evaluation.input_summary.measuring import text_of
from corpusmill.evaluation.labelled_rows import read_labelled
from corpusmill.evaluation.user_file import UserFile
from corpusmill.inference.export_config import ExportConfig
from corpusmill.preprocessing.must_pass import MustPassFile
from corpusmill.preprocessing.row_records import hash_rows
from corpusmill.report import DataReport
from corpusmill.starter import starter_recipe
from corpusmill.starter.choosing import Wishes
from corpusmill.steps import appending
from corpusmill.steps.erasure.source import read_present
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.ingest import ingested_shards
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview
from corpusmill.transforms.redact.transform import Redact


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def calling(**arguments):
    call = {"type": "function", "function": {"name": "send", "arguments": arguments}}
    return turn("assistant", "", tool_calls=[call])


def chat(text, answer=None, **more):
    return {"messages": [turn("user", text), answer or turn("assistant", "No.")], **more}


SEND = tool("send", to={"type": "string"})


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def recipe_of(folder, *files, tools=None, **settings):
    corpus = {"train": [write_lines(folder / f"{n}.jsonl", each) for n, each in enumerate(files)]}
    if tools:
        (folder / "tools.json").write_text(json.dumps(tools))
        corpus["tools"] = "tools.json"
    defaults = {"task": "causal-lm", "data": {"chat": corpus}, "holdout": False}
    return write_recipe(folder, **defaults | settings)


def rows_of(recipe, split="train"):
    return list(preview(load_recipe(recipe), split))


def prepared(recipe):
    job = job_of(recipe)
    return job, run_until(job, "transform")["transform"]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 10)
    monkeypatch.setattr(appending, "_HEAD_BYTES", 20)
    monkeypatch.setattr(reader.chunks, "__defaults__", (8,))
    monkeypatch.setattr(json_format, "RECORDS_IN_A_BATCH", 8)


def test_calls_weights_and_tools_may_come_late_and_in_any_file(tmp_path, small_batches, caplog):
    plain = [chat(f"Hi {number}") for number in range(40)]
    context = chat("Hm", turn("assistant", "A", weight=0))["messages"] + plain[0]["messages"]
    bad = chat("Mail it", calling(to=7), tools=[SEND])
    records = [*plain[:20], bad, *plain[20:], *plain]
    other = [{"source": "Hi", "target": "No."}]
    assert rows_of(recipe_of(tmp_path, records, other)) == [*records, chat("Hi")]

    assert "line 21: the call of 'send' is kept, but the argument `to` must be" in caplog.text

    records += [{"messages": context}, *plain[:9], bad]
    recipe = recipe_of(tmp_path, records, other)
    assert rows_of(recipe) == [*records, chat("Hi")]
    job, data = prepared(recipe)
    tables = [shards.read_shard(shard.path) for shard in PreparedData(data).shards("train")]
    assert pa.concat_tables(tables)["messages"].type == CALLING_MESSAGES
    assert [warning.partition(" is kept")[0] for warning in DataReport(job, data).warnings()] == [
        f"{tmp_path / '0.jsonl'}, line {line}: the call of 'send'" for line in (21, 92)
    ]


def test_the_task_config_tells_of_tools_only_if_there_are_any(tmp_path):
    def config_of(record, **settings):
        job, data = prepared(recipe_of(tmp_path, [record], **settings))
        assert PreparedData(data).inputs == ["messages"]
        return {key: value for key, value in infer_config(job, data).items() if "tool" in key}

    assert config_of(chat("Hi", tools=[])) == {}
    assert config_of(chat("Hi", calling())) == {"tool_calls": True}
    assert config_of(chat("Hi"), tools=[SEND]) == {"tool_calls": True, "tools": json.dumps([SEND])}
    assert "wait" in config_of(chat("Hi"), tools=[tool("wait")])["tools"]


def test_other_tools_move_no_row_to_another_split_and_make_no_new_input(tmp_path):
    records, holdout = [chat(f"Name {number}.") for number in range(60)], {"test": 0.3}
    keys = []
    for tools in (None, [SEND], [SEND, tool("wait")]):
        _, data = prepared(recipe_of(tmp_path, records, tools=tools, holdout=holdout))
        rows = shards.read_shard(PreparedData(data).shards("test")[0].path)
        keys.append(rows["_input"].to_pylist())
    assert keys[0] and keys[0] == keys[1] == keys[2]


def test_a_tested_request_is_not_trained_on_with_other_tools_or_results(tmp_path):
    def request(text, *results, tools=(SEND,)):
        messages = [turn("user", text), calling(to="Ann")]
        for result in results:
            messages += [turn("tool", result), turn("assistant", "Sent.")]
        return {"messages": messages, "tools": list(tools)}

    tested = [request("One"), request("Two"), request("Three", "id 1")]
    trained = [request("One", tools=[SEND, tool("wait")]), request("Two", "id 2")]
    trained += [request("Three", "id 3"), request("Four")]
    files = {"train": trained, "test": tested}
    corpus = {name: write_lines(tmp_path / f"{name}.jsonl", rows) for name, rows in files.items()}
    _, data = prepared(recipe_of(tmp_path, data={"chat": corpus}))
    rows = shards.read_shard(PreparedData(data).shards("train")[0].path)
    assert [turns[0]["content"] for turns in rows["messages"].to_pylist()] == ["Four"]


@pytest.mark.parametrize("dedupe", ["dedupe", {"dedupe": {"near": 0.8}}])
def test_dedupe_tells_calls_and_tools_apart_and_the_report_shows_them(tmp_path, dedupe):
    long = [tool(f"tool_number_{number}") for number in range(30)]
    request = "Please send the quarterly report to the usual colleague"
    distinct = [
        chat(request, calling(to="Ann")),
        chat(request, calling(to="Anne")),
        chat(request, calling(to="Ann"), tools=[SEND]),
        chat("Yes", calling(to="Ann")),
    ]
    files = [*distinct, distinct[0]]
    recipe = recipe_of(tmp_path, files, tools=[SEND, *long], transforms=[dedupe])
    assert [row["messages"] for row in rows_of(recipe)] == [row["messages"] for row in distinct]
    report = DataReport(*prepared(recipe)).markdown().replace("\\", "")
    assert 'assistant: send({"to": "Ann"})' in report.replace("&quot;", '"')
    assert "| chat | train | 5 | 5 | 5 | 0 |" in report


def test_text_transforms_leave_calls_and_tools_alone(tmp_path):
    record = chat("To ANN", calling(to="ANN"), tools=[tool("send", To={"title": "NAME"})])
    [row] = rows_of(recipe_of(tmp_path, [record], transforms=["lowercase"]))
    assert row == chat("to ann", calling(to="ANN"), tools=record["tools"])


@pytest.mark.parametrize("name", ["clean", "filtertooshort"])
def test_an_answer_that_only_calls_is_not_dropped_as_empty(tmp_path, name):
    pair = {"prompt": "Mail it to Ann", "chosen": [calling(to="Ann")], "rejected": "Never."}
    [row] = rows_of(recipe_of(tmp_path, [pair], task="preference", transforms=[name]))
    assert row["chosen"] == pair["chosen"]


def test_redact_reaches_arguments_results_and_tools(tmp_path):
    def record(mail, phone, spoken, card):
        arguments = {"to": [mail], "phoneNumber": phone, "pay": {"with": card}, "count": 1234567}
        result = json.dumps({"log": f"sent\n{mail}", "charged": card})
        messages = [turn("user", f"Use {spoken}"), calling(**arguments), turn("tool", result)]
        return {"messages": messages, "tools": [tool("send", to={"examples": [mail]})]}

    given = record("jo@example.org", "5550123", "555-0123", 4111111111111111)
    recipe = recipe_of(tmp_path, [given], transforms=["redact"])
    assert rows_of(recipe) == [record("[EMAIL]", "[PHONE]", "[PHONE]", "[CARD]")]
    _, data = prepared(recipe)
    once = shards.read_shard(PreparedData(data).shards("train")[0].path)
    assert Redact().redact_rows(once) == (once, {})


def test_forget_knows_a_row_whatever_the_other_rows_and_the_tools_are(tmp_path):
    def read_hashes(recipe):
        ingested = run_until(job_of(recipe), "ingest")["ingest chat"]
        paths = (shard.path for shard in ingested_shards("chat", ingested))
        return np.concatenate([hash_rows(shards.read_shard(path))[:, 0] for path in paths])

    def remain(hashes, recipe):
        return read_present(job_of(recipe), []).rows.has(hashes).tolist()

    plain, to_ann, to_bo = chat("Hi"), chat("Go", calling(to="Ann")), chat("Go", calling(to="Bo"))
    before = read_hashes(recipe_of(tmp_path, [plain]))
    pair = read_hashes(recipe_of(tmp_path, [{"source": "Hi", "target": "No."}]))
    with_calls = recipe_of(tmp_path, [plain, to_ann, to_bo], tools=[SEND])
    assert remain(before, with_calls) == remain(pair, with_calls) == [True]
    read = read_hashes(with_calls)
    fewer = recipe_of(tmp_path, [plain, to_bo], tools=[SEND, tool("wait")])
    assert remain(read, fewer) == [True, False, True]
    assert remain(read, recipe_of(tmp_path, [plain])) == [True, False, False]


def test_must_pass_rows_and_a_file_to_evaluate_get_the_same_tools(tmp_path):
    file = write_lines(tmp_path / "more.ndjson", [chat("Go", calling(to="Ann"))])
    job = job_of(recipe_of(tmp_path, [chat("Hi")], tools=[SEND]))
    job = job.model_copy(update={"recipe": with_must_pass(job.recipe, file)})
    [rows] = MustPassFile(job).tables()
    assert rows["tools"].to_pylist() == [json.dumps([SEND])]
    facts = {"merge": None, "tool_calls": True, "tools": json.dumps([SEND])}
    corpora = {"chat": {"transforms": [], "languages": None}}
    config = ExportConfig(
        task="causal-lm", inputs=["messages"], facts=facts, max_length=None, corpora=corpora
    )
    labelled = read_labelled(UserFile(str(file)), config, {}, "chat")
    assert labelled.tables["chat"]["tools"] == rows["tools"]


def with_must_pass(recipe, file):
    promote = recipe.promote.model_copy(update={"must_pass": str(file)})
    return recipe.model_copy(update={"promote": promote})


def test_drift_measures_the_request_and_not_the_tools():
    assert text_of({"messages": [turn("user", "Hi")], "tools": json.dumps([SEND])}) == "Hi"


def test_init_takes_a_tools_file_beside_the_data(tmp_path):
    (folder := tmp_path / "data").mkdir()
    write_lines(folder / "log.jsonl", [chat("Go", calling(to="Ann"))])
    (folder / "tools.json").write_text(json.dumps([SEND]))
    starter = starter_recipe(str(folder), tmp_path, Wishes())
    assert "tools: data/tools.json" in starter.text
    assert starter.rows == [chat("Go", calling(to="Ann"), tools=[SEND])]


def test_all_of_glaives_calls_are_read_and_its_bad_one_is_named(tmp_path, shared_data):
    starter = starter_recipe(str(shared_data / "glaive-toolcall"), tmp_path, Wishes())
    assert starter.columns == {"messages": ["conversations"], "tools": ["tools"]}
    data = {"glaive": {"train": next((shared_data / "glaive-toolcall").iterdir())}}
    data["glaive"]["columns"] = {"messages": "conversations"}
    job, data = prepared(write_recipe(tmp_path, task="causal-lm", data=data, holdout=False))
    rows = shards.read_shard(PreparedData(data).shards("train")[0].path)
    assert sum(len(calls_in(each)) for row in rows["messages"].to_pylist() for each in row) == 211
    [warning] = DataReport(job, data).warnings()
    assert "record 260: the call of 'track_calories'" in warning
    assert "`calories_per_item` must be of type number" in warning
