"""Reading tools, calls, results and weights, in each layout and file format."""

import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpusmill import InputError
from corpusmill.corpora.argument_checks import argument_problem
from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import resolve
from corpusmill.data.chat_rows import MESSAGES, with_structures
from corpusmill.inference.inputs import InputShape, table_of
from corpusmill.objectives.causal_lm.objective import CausalLM


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def wrapped(function, **more):
    return {**more, "type": "function", "function": function}


def tool(name, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": f"The {name}.", "parameters": schema}


WEATHER = tool("weather", ["city"], city={"type": "string"}, days={"type": "integer"})
CLOCK = tool("clock", zone={"type": "string", "enum": ["CET", "UTC"]})
TOOLS = [wrapped(WEATHER), wrapped(CLOCK)]
IN_TROMSO = {"name": "weather", "arguments": {"days": 2, "city": "Tromsø"}}
IN_CET = {"name": "clock", "arguments": {"zone": "CET"}}
ASK, ANSWER = turn("user", "Weather and time?"), turn("assistant", "Cold and late.")
CALLS = turn("assistant", "", tool_calls=[wrapped(IN_TROMSO), wrapped(IN_CET)])
RESULTS = [turn("tool", '{"temp": 3}'), turn("tool", "23:00")]
CLEAN = {"messages": [ASK, CALLS, *RESULTS, ANSWER], "tools": TOOLS}


def as_text(call):
    return {**call, "arguments": json.dumps(call["arguments"])}


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


OPENAI = {
    "messages": [
        ASK,
        turn(
            "assistant",
            None,
            tool_calls=[wrapped(as_text(IN_TROMSO), id="a"), wrapped(as_text(IN_CET), id="b")],
        ),
        turn("tool", "23:00", tool_call_id="b"),
        turn("tool", '{"temp": 3}', tool_call_id="a"),
        ANSWER,
    ],
    "tools": TOOLS,
}
LAYOUTS = {
    "clean": (CLEAN, None),
    "openai": (OPENAI, None),
    "results by name": (
        {
            "messages": [
                ASK,
                {"role": "assistant", "tool_calls": [IN_TROMSO, IN_CET]},
                turn("tool", "23:00", name="clock"),
                turn("tool", '{"temp": 3}', name="weather"),
                ANSWER,
            ],
            "functions": [WEATHER, CLOCK],
        },
        None,
    ),
    "sharegpt": (
        {
            "conversations": sharegpt(
                ("human", ASK["content"]),
                ("function_call", json.dumps([IN_TROMSO, IN_CET])),
                *(("observation", each["content"]) for each in RESULTS),
                ("gpt", ANSWER["content"]),
            ),
            "tools": json.dumps([WEATHER, CLOCK]),
        },
        {"messages": "conversations"},
    ),
    "a turn for each call": (
        {
            "messages": [
                ASK,
                turn("tool_call", json.dumps(IN_TROMSO)),
                turn("tool_call", f"<tool_call>\n{json.dumps(IN_CET)}\n</tool_call>"),
                *(turn("tool_response", each["content"]) for each in RESULTS),
                ANSWER,
            ],
            "offered": [json.dumps(each) for each in TOOLS],
        },
        {"tools": "offered"},
    ),
    "trl": (
        {"prompt": [ASK], "completion": [CALLS, *RESULTS, ANSWER], "tools": TOOLS},
        {"source": "prompt", "target": "completion"},
    ),
}


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(records, columns=None, extension="jsonl", counts=None, **options):
        path = tmp_path / f"a.{extension}"
        if extension == "parquet":
            pq.write_table(pa.Table.from_struct_array(pa.array(records)), path)
        elif extension == "csv":
            pd.DataFrame(records).to_csv(path, index=False)
        else:
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        [source] = resolve(Split(path=[str(path)]), ReadOptions(columns=columns, **options))
        counts = Counter() if counts is None else counts
        tables = read(source, CausalLM.roles, counts, changed=counts)
        return [with_structures(r) for t in tables for r in t.drop_columns("_line").to_pylist()]

    return read_rows


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_row(read_rows, layout, extension):
    counts = Counter()
    record, columns = LAYOUTS[layout]
    assert read_rows([record], columns, extension, counts) == [CLEAN]
    assert not counts


def test_arguments_keep_their_order_and_their_letters(read_rows, tmp_path):
    read_rows([OPENAI])
    [source] = resolve(Split(path=[str(tmp_path / "a.jsonl")]), ReadOptions())
    [table] = read(source, CausalLM.roles, Counter())
    assert '{"days": 2, "city": "Tromsø"}' in table["messages"][0][1]["tool_calls"].as_py()


def test_anthropics_parts(read_rows):
    uses = [
        {"type": "tool_use", "id": name, "name": name, "input": call["arguments"]}
        for name, call in (("weather", IN_TROMSO), ("clock", IN_CET))
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "clock", "content": "23:00"},
        {"type": "tool_result", "tool_use_id": "weather", "content": {"temp": 3}},
    ]
    tools = [dict(each) for each in (WEATHER, CLOCK)]
    for each in tools:
        each["input_schema"] = each.pop("parameters")
    messages = [ASK, turn("assistant", uses), turn("user", results), ANSWER]
    assert read_rows([{"messages": messages, "tools": tools}]) == [CLEAN]


def test_a_text_before_a_call_is_of_the_same_turn(read_rows):
    legacy = [ASK, turn("assistant", "Wait.", function_call=as_text(IN_CET)), turn("function", "1")]
    turns = [("human", ASK["content"]), ("gpt", "Wait."), ("function_call", json.dumps(IN_CET))]
    expected = [ASK, turn("assistant", "Wait.", tool_calls=[wrapped(IN_CET)]), turn("tool", "1")]
    records = [{"messages": legacy}, {"messages": sharegpt(*turns, ("observation", "1"))}]
    assert read_rows(records) == [{"messages": expected}] * 2


def calling(name, **arguments):
    return turn("assistant", "", tool_calls=[wrapped({"name": name, "arguments": arguments})])


@pytest.mark.parametrize("extension", ["parquet", "jsonl", "csv"])
def test_what_arrow_fills_in_is_taken_out(read_rows, extension):
    alarm = tool("alarm", ["days", "note"], days={"type": "number"}, note={"type": "null"})
    records = [
        {"messages": [ASK, calling("weather", city="Oslo", days=2)], "tools": TOOLS[:1]},
        {"messages": [ASK, calling("weather", city="Oslo")], "tools": TOOLS},
        {"messages": [ASK, calling("alarm", days=0.5, note=None)], "tools": [wrapped(alarm)]},
    ]
    filled = pa.array(records).to_pylist()
    assert filled != records
    rows = read_rows(filled, extension=extension)
    assert json.dumps(rows, sort_keys=True) == json.dumps(records, sort_keys=True)


def test_a_null_that_the_author_wrote_stays(read_rows):
    offered = [wrapped(tool("weather", days={"type": ["integer", "null"], "default": None}))]
    record = {"messages": [ASK, calling("weather", days=None)], "tools": offered}
    assert read_rows([record]) == [record]


def test_a_pair_of_texts_with_tools_is_a_conversation(read_rows):
    record = {"source": ASK["content"], "target": ANSWER["content"], "tools": TOOLS}
    assert read_rows([record]) == [{"messages": [ASK, ANSWER], "tools": TOOLS}]


def with_call(**function):
    return {"messages": [ASK, turn("assistant", None, tool_calls=[wrapped(function)])]}


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (with_call(name="weather", arguments='{"city": "Os'), "not a JSON object"),
        (with_call(name="weather", arguments="[1]"), "not a JSON object"),
        (with_call(name="weather", arguments='{"days": NaN}'), "JSON does not have"),
        (with_call(arguments={}), "A call is a JSON record"),
        ({**with_call(name="wether"), "tools": TOOLS}, "Did you mean 'weather'"),
        ({"messages": [ASK, {"from": "function_call", "value": "Hm"}]}, "A call is a JSON record"),
        ({"messages": [ASK, RESULTS[0], ANSWER]}, "result in turn 2 that answers no call"),
        ({"messages": [ASK, CALLS, *RESULTS, RESULTS[0]]}, "turn 5 that answers no call"),
        ({"messages": OPENAI["messages"][:3]}, r"results for \['b'\] after the calls"),
        ({"messages": [{**CALLS, "role": "user"}, ANSWER]}, "Only the assistant calls"),
        ({**CLEAN, "tools": json.dumps(TOOLS)[:-9]}, "defines no tool"),
        ({**CLEAN, "tools": [WEATHER, {**CLOCK, "name": "weather"}]}, "twice"),
        ({**CLEAN, "tools": [{**WEATHER, "parameters": ["city"]}]}, "must be a JSON Schema"),
    ],
)
def test_what_cannot_be_learnt_stops_the_run(read_rows, record, expected):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{expected}"):
        read_rows([CLEAN, record])


@pytest.mark.parametrize("key", ["weight", "train", "training", "loss"])
def test_a_turn_with_weight_0_is_context_and_may_be_wrong(read_rows, key):
    wrong, counts = calling("wether"), Counter()
    records = [
        {"messages": [ASK, {**wrong, key: 0}, ASK, {**ANSWER, key: 1}], "tools": TOOLS},
        {"messages": [ASK, {**ANSWER, key: False}]},
    ]
    assert read_rows(records, counts=counts) == [
        {"messages": [ASK, {**wrong, "weight": 0}, ASK, ANSWER], "tools": TOOLS}
    ]
    assert counts == {"every assistant's turn has weight 0": 1}


def test_a_call_written_as_text_is_refused_only_beside_tools(read_rows):
    text = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
    row = {"messages": [ASK, {"role": "assistant", "content": text}]}
    with pytest.raises(InputError, match=r"line 1: .*call written as text in turn 2"):
        read_rows([{**row, "tools": TOOLS}])
    assert read_rows([{**row, "tools": TOOLS}], columns={"tools": []}) == [row]
    [cured] = read_rows([{"messages": [ASK, {"role": "function_call", "content": text}]}])
    assert cured["messages"][1]["tool_calls"][0]["function"]["name"] == "weather"


def test_a_tools_file_serves_the_rows_without_their_own(read_rows, write):
    file = write("tools.json", "\ufeff" + json.dumps({"tools": [WEATHER, CLOCK]}, indent=1))
    plain = {"messages": [ASK, ANSWER]}
    rows = read_rows([plain, {**plain, "tools": []}, {**plain, "tools": [CLOCK]}], tools=file)
    assert [row["tools"] for row in rows] == [TOOLS, TOOLS, TOOLS[1:]]
    with pytest.raises(InputError, match="only conversations take `tools`"):
        read_rows([{"text": "Rain."}], tools=file)


@pytest.mark.parametrize(
    ("content", "expected"),
    [('[\n{"name": }]', ", line 2: this is not JSON"), ("[]", ": it defines no tool"), (None, "")],
)
def test_a_bad_tools_file_is_named(read_rows, write, tmp_path, content, expected):
    file = write("tools.json", content) if content else tmp_path / "tools.json"
    with pytest.raises(InputError, match=f"tools.json{expected}"):
        read_rows([CLEAN], tools=file)


def problem(parameters, **arguments):
    tools = json.dumps([wrapped({"name": "f", "parameters": parameters})])
    return argument_problem({"name": "f", "arguments": arguments}, tools)


@pytest.mark.parametrize(
    ("parameters", "good", "bad", "expected"),
    [
        (WEATHER["parameters"], {"city": "Oslo"}, {}, "the argument `city` is missing"),
        (CLOCK["parameters"], {"zone": "UTC"}, {"zone": "secret"}, "`zone` must satisfy `enum`"),
        (
            {"type": "dict", "properties": {"n": {"type": "List[int]", "items": {"type": "int"}}}},
            {"n": [1]},
            {"n": [1, "secret"]},
            "`n.1` must be of type integer",
        ),
        (
            {"type": {"type": "float, optional"}, "x": {"type": "Callable", "required": True}},
            {"type": None, "x": 1},
            {"type": "secret"},
            "`type` must be of type null or number",
        ),
        (
            {"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"maximum": 3}}},
            {"n": 3},
            {"n": 4},
            "`maximum: 3`",
        ),
        ({"additionalProperties": False}, {}, {"secret": 1}, "that the schema does not have"),
    ],
)
def test_arguments_are_checked_and_never_quoted(parameters, good, bad, expected):
    assert problem(parameters, **good) is None
    assert expected in problem(parameters, **bad)
    assert "secret" not in problem(parameters, **bad)


def test_a_schema_elsewhere_is_not_fetched(write):
    elsewhere = Path(write("n.json", '{"type": "integer"}')).as_uri()
    assert "cannot be checked" in problem({"properties": {"n": {"$ref": elsewhere}}}, n=1)


def shape(**task_config):
    return InputShape(CausalLM({"merge": None, **task_config}), ["messages"])


def test_predict_takes_calls_results_and_tools_and_shows_them_as_structures():
    given = {**OPENAI, "messages": OPENAI["messages"][:-1], "id": 7}
    record = shape().record(given)
    assert shape().record(record) == record
    clean = {**CLEAN, "messages": CLEAN["messages"][:-1]}
    assert [*map(with_structures, table_of([record], CausalLM.inputs).to_pylist())] == [clean]
    answer = {"prediction": "Cold."}
    assert shape().with_input(answer, record, given) == {"id": 7, **clean, **answer}
    with pytest.raises(InputError, match="answers no call"):
        shape().record([ASK, RESULTS[0]])


def test_predict_offers_the_models_tools_unless_an_input_has_its_own():
    own = shape(tool_calls=True, tools=json.dumps(TOOLS))
    inputs = ["Hi", {"source": "Hi", "tools": [CLOCK]}, {"messages": [ASK], "tools": []}]
    # `corpusmill predict` makes the records, and the predictor checks them again.
    records = [own.record(own.record(given)) for given in inputs]
    tools = table_of(records, CausalLM.inputs)["tools"].to_pylist()
    assert tools == [json.dumps(TOOLS), json.dumps(TOOLS[1:]), ""]
    assert own.with_input({}, records[0], {}) == {"messages": [turn("user", "Hi")]}


def test_predict_passes_on_tools_that_are_other_data():
    given = {"messages": [ASK], "tools": "hammer, saw"}
    record = shape().record(given)
    assert table_of([record], CausalLM.inputs).schema == pa.schema({"messages": MESSAGES})
    assert shape().with_input({}, record, given) == given
