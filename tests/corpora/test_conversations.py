"""Chat and instruction layouts: ShareGPT, Alpaca and TRL."""

import json

import pandas as pd
import pytest
from workshop import job_of, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.inference.inputs import InputShape
from corpusmill.objectives.causal_lm.objective import CausalLM
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview
from corpusmill.tokenizer.chat import response_indices


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


ASK, ANSWER = turn("user", "Name a fruit."), turn("assistant", "A pear.")
ALPACA = {"source": "instruction", "target": "output"}
TRL = {"source": "prompt", "target": "completion"}


@pytest.fixture
def rows_of(tmp_path):
    def rows_of(records, columns=None, extension="jsonl"):
        path = tmp_path / f"a.{extension}"
        if extension == "jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        else:
            getattr(pd.DataFrame(records), f"to_{extension}")(path, index=False)
        data = {"chat": {"train": path, "columns": columns}}
        recipe = write_recipe(tmp_path, task="causal-lm", data=data, holdout=False)
        return list(preview(load_recipe(recipe), "train"))

    return rows_of


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_sharegpt(rows_of, extension):
    turns = [{"from": "human", "value": "Name a fruit."}, {"from": "gpt", "value": "A pear."}]
    records = [{"conversations": turns, "system": system} for system in ("Be brief.", "")]
    assert rows_of(records, {"messages": "conversations"}, extension) == [
        {"messages": [turn("system", "Be brief."), ASK, ANSWER]},
        {"messages": [ASK, ANSWER]},
    ]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_alpacas_system_and_history_reach_the_prompt_and_are_not_learnt(rows_of, extension):
    plain = {"instruction": "Name a fruit.", "output": "A pear.", "system": "", "history": []}
    full = {**plain, "system": "Be brief.", "history": [["Hi", "Hello"]]}
    first, second = rows_of([full, plain], ALPACA, extension)
    earlier = [
        turn("system", "Be brief."),
        turn("user", "Hi"),
        turn("assistant", "Hello", weight=0),
    ]
    assert (first, second) == ({"messages": [*earlier, ASK, ANSWER]}, {"messages": [ASK, ANSWER]})
    assert response_indices(first["messages"]) == [4]


def test_a_system_column_can_be_left_out_or_used_in_a_template(rows_of):
    records = [{"instruction": "Hi", "output": "Hello", "system": "DeepL"}]
    assert rows_of(records, {**ALPACA, "system": []}) == [{"source": "Hi", "target": "Hello"}]
    template = {**ALPACA, "source": {"template": "{system}: {instruction}"}}
    assert rows_of(records, template) == [{"source": "DeepL: Hi", "target": "Hello"}]


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_only_trls_completion_is_learnt(rows_of, extension):
    prompt = [turn("user", "Hi"), turn("assistant", "Hello"), ASK]
    (row,) = rows_of([{"prompt": prompt, "completion": [ANSWER]}], TRL, extension)
    assert [each["content"] for each in row["messages"]] == [
        "Hi",
        "Hello",
        "Name a fruit.",
        "A pear.",
    ]
    assert response_indices(row["messages"]) == [3]


@pytest.mark.parametrize("speaker", ["model", "Bot"])
def test_other_names_for_the_assistant(rows_of, speaker):
    assert rows_of([{"messages": [ASK, turn(speaker, "A pear.")]}]) == [{"messages": [ASK, ANSWER]}]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"messages": [ASK, turn("assistant", None)]}, "a `content` that is text"),
        ({"messages": [ASK, turn("assistant", [{"type": "image"}])]}, "Only text parts"),
        ({"messages": [ASK, {**ANSWER, "weight": 0.5}]}, "`weight`: 0.5. Write 1"),
        ({"messages": [ASK, {**ANSWER, "train": "no"}]}, "`train`: 'no'. Write 1"),
        ({"messages": [ASK, {**ANSWER, "weight": 1, "loss": False}]}, "keys disagree"),
        ({"messages": [{**ASK, "weight": 1}, ANSWER]}, "only the assistant's turns are learnt"),
        ({"messages": [turn("system", "A"), ASK, ANSWER], "system": "Be brief."}, "has another"),
        ({"messages": [ASK, ANSWER], "history": "long ago"}, r"history: \[\]"),
    ],
)
def test_what_would_be_learnt_wrongly_stops_the_run(rows_of, record, expected):
    with pytest.raises(InputError, match=f"a.jsonl, line 2: .*{expected}"):
        rows_of([{"messages": [ASK, ANSWER]}, record])


@pytest.mark.parametrize("tools", [None, [], "[]", "hammer, saw", ["hammer"], [{"name": "saw"}]])
def test_keys_that_change_nothing_are_accepted(rows_of, tools):
    turns = [{**ASK, "weight": None}, {**ANSWER, "weight": 1, "tool_calls": None}]
    assert rows_of([{"messages": turns, "tools": tools}]) == [{"messages": [ASK, ANSWER]}]


def recipe_of(folder, *files, **settings):
    paths = [folder / f"{number}.jsonl" for number in range(len(files))]
    for path, records in zip(paths, files, strict=True):
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    data = {"chat": {"train": paths}}
    return write_recipe(folder, **{"task": "causal-lm", "data": data, "holdout": False} | settings)


def warnings_of(recipe):
    job = job_of(recipe)
    return " ".join(DataReport(job, run_until(job, "transform")["transform"]).warnings())


PAIR = {"source": "Name a fruit.", "target": "A pear."}
BRIEF = turn("system", "Be brief.")


@pytest.mark.parametrize("key", ["reasoning_content", "thinking", "name"])
def test_what_is_not_read_of_a_turn_is_counted(tmp_path, key):
    answers = [{**ANSWER, key: value} for value in ("Hm.", None, "", "Well.")]
    recipe = recipe_of(tmp_path, [{"messages": [ASK, each, ASK, each]} for each in answers])
    assert f"`{key}` left out; to keep it, put it into `content`): 2 in" in warnings_of(recipe)


def test_files_of_one_corpus_may_differ_in_their_form(tmp_path):
    files = [PAIR], [{**PAIR, "system": "Be brief."}], [{"messages": [ASK, ANSWER]}]
    rows = preview(load_recipe(recipe_of(tmp_path, *files)), "train")
    assert [row["messages"] for row in rows] == [[ASK, ANSWER], [BRIEF, ASK, ANSWER], [ASK, ANSWER]]
    with pytest.raises(InputError, match="different roles"):
        list(preview(load_recipe(recipe_of(tmp_path, [PAIR], [{"text": "Rain."}])), "train"))


@pytest.mark.parametrize("holdout", [{}, {"group_by": "source"}])
def test_a_new_file_with_a_system_column_moves_no_row_to_test(tmp_path, holdout):
    old = [{"source": f"Name {number}.", "target": "No."} for number in range(100)]
    holdout = {"test": 0.2, **holdout}
    before = preview(load_recipe(recipe_of(tmp_path, old, holdout=holdout)), "test")
    held_out = {row["source"] for row in before}
    new = [{**row, "system": ""} for row in old]
    after = preview(load_recipe(recipe_of(tmp_path, old, new, holdout=holdout)), "test")
    assert held_out and {row["messages"][0]["content"] for row in after} == held_out


def test_a_name_in_the_system_column_is_no_prompt_unless_the_recipe_says_so(tmp_path, rows_of):
    records = [{**PAIR, "system": name} for name in ("DeepL", "gpt-4.1")]
    assert rows_of(records) == [{"messages": [ASK, ANSWER]}] * 2
    assert "set `columns: {system: system}`): 2 in" in warnings_of(recipe_of(tmp_path, records))
    assert rows_of(records, {"system": "system"})[0]["messages"][0] == turn("system", "DeepL")


def test_a_column_that_is_left_out_may_come_late(rows_of):
    assert rows_of([PAIR] * 2048 + [{**PAIR, "system": "Be brief."}], {"system": []})[-1] == PAIR


def test_lists_of_texts_beside_a_system_column(rows_of):
    record = {"source": ["Name", "a fruit."], "target": "A pear.", "system": "Be brief."}
    assert rows_of([record]) == [{"messages": [BRIEF, ASK, ANSWER]}]
    with pytest.raises(InputError, match=r"line 1: 'target' .*Give each text a row"):
        rows_of([{**record, "target": ["A pear.", "A plum."]}])


@pytest.mark.parametrize("prompt", [{"source": "Name a fruit."}, {"messages": [ASK]}])
def test_predict_puts_system_and_history_where_training_does(prompt):
    given = {**prompt, "system": "Be brief.", "history": [["Hi", "Hello"]]}
    task = CausalLM({"merge": None})
    earlier = [BRIEF, turn("user", "Hi"), turn("assistant", "Hello")]
    assert InputShape(task, ["messages"]).record(given) == {"messages": [*earlier, ASK]}
    assert InputShape(task, ["source"]).record(given) == prompt
    with pytest.raises(InputError, match="needs pairs"):
        InputShape(task, ["messages"]).record({**prompt, "history": "long ago"})
