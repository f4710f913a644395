"""JSON, JSON Lines and Parquet, and the nested values that they hold."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpusmill.corpora.options import ReadOptions, Split
from corpusmill.corpora.sources import resolve
from corpusmill.starter.sampling import sample_of
from corpusmill.utils.errors import InputError

RECORDS = [{"text": "NA\u2028", "label": 1.0}, {"label": 0.25, "text": "007"}]


def json_lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", json_lines(*RECORDS)),
        ("a.ndjson", "\ufeff\n" + json_lines(*RECORDS).replace("\n", "\r\n")),
        ("a.json", json_lines(*RECORDS)),
        ("a.json", json.dumps(RECORDS)),
        ("a.json", json.dumps({"version": 1, "rows": RECORDS}, indent=2)),
    ],
)
def test_json_in_its_usual_shapes(load, write, name, content):
    assert load("classify", write(name, content)).rows == [("NA\u2028", "1"), ("007", "0.25")]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pa.array([7, None]), "7"),
        (pa.array([0.1, None], pa.float32()), "0.1"),
        (pa.array([2.0, float("nan")]), "2"),
        (pa.array(["x", None]).dictionary_encode(), "x"),
        (pa.array([b"x", b""]), "x"),
    ],
)
def test_parquet_labels_of_any_type(load, tmp_path, labels, expected):
    table = pa.table({"id": [1, 2], "Text": pa.array("ab", pa.large_string()), "label": labels})
    pq.write_table(table, tmp_path / "a.parquet")
    found = load("classify", tmp_path / "a.parquet")
    assert (found.rows, found.skipped) == ([("a", expected)], {"empty label": 1})


def test_paths_and_templates_reach_into_nested_values(load, write, tmp_path):
    records = [{"a.b": "dot", "pair": {"en": "Hi", "all": [{"de": "Hallo"}]}, "n": 3}]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    columns = {"source": {"template": "{{{n}}} {a.b}: {pair.en}"}, "target": "pair.all[0].de"}
    for path in (write("a.jsonl", json_lines(*records)), tmp_path / "a.parquet"):
        assert load("seq2seq", path, columns=columns).rows == [("{3} dot: Hi", "Hallo")]


def test_a_template_neither_expands_values_nor_hides_an_empty_row(load, write):
    path = write("a.jsonl", json_lines({"q": "{q} {0}"}, {"q": ""}))
    found = load("text", path, columns={"text": {"template": "Q: {q}"}})
    assert (found.rows, found.skipped) == ([("Q: {q} {0}",)], {"blank row": 1})


def test_label_lists_stay_lists_and_may_be_empty(load, write):
    records = [{"text": "a", "label": label} for label in ([1, "x"], [], "y")]
    found = load("classify", write("a.jsonl", json_lines(*records)))
    assert [label for _, label in found.rows] == [["1", "x"], [], ["y"]]


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ("b", [("b", 2)]),
        ("[1]", [("[1]", 6)]),
        ("", []),
        (None, []),
        (["a", "b"], [("a", 0), ("b", 2)]),
        ({"text": ["b"], "answer_start": [4]}, [("b", 4)]),
        ([{"text": "b", "answer_start": 4}], [("b", 4)]),
        ("{'text': ['b'], 'answer_start': [4]}", [("b", 4)]),
    ],
)
def test_answers_in_their_usual_shapes(load, write, answers, expected):
    record = {"question": "?", "context": "a b b [1]", "answers": answers}
    [(_, _, found)] = load("answer", write("a.jsonl", json_lines(record))).rows
    assert [(answer["text"], answer["start"]) for answer in found] == expected


def test_lists_that_a_table_holds_as_text_are_unpacked(load, write):
    path = write("a.csv", "tokens,tags\n\"['New York', '!']\",\"[1, 0]\"\n[ 1 ],O O O\n")
    assert load("tag", path).rows == [(["New York", "!"], ["1", "0"]), (list("[1]"), list("OOO"))]


def test_messages_come_before_the_other_forms_unless_columns_say_otherwise(load, write):
    parts = [{"type": "text", "text": "Hi"}]
    record = {"text": "t", "messages": [{"role": "User", "content": parts, "name": "x"}]}
    path = write("a.jsonl", json_lines(record))
    assert load("chat", path).records == [{"messages": [{"role": "user", "content": "Hi"}]}]
    assert load("chat", path, columns={"text": "text"}).records == [{"text": "t"}]


def question(answers):
    return json_lines({"question": "?", "context": "a b", "answers": answers})


GOOD = json_lines({"text": "a", "label": "x"})


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        ("text", "a.jsonl", GOOD + '{"text": "cut', "line 2: this is not valid JSON"),
        ("text", "a.json", '[\n{"text": "a"},\n{"text" "b"}]', "line 3: this is not valid JSON"),
        ("text", "a.jsonl", "[" * 9999, "line 1: .*nested too deeply"),
        ("text", "a.jsonl", GOOD + '{"text": "\\ud83d"}', "line 2: .*half of a surrogate pair"),
        ("text", "a.json", '[{"text": "a"}, {"text": [["b"]]}]', "record 2: .*dotted path"),
        ("text", "a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "train, test"),
        ("text", "a.parquet", "PAR1 and no more", "not a valid Parquet file"),
        ("answer", "a.jsonl", question("c"), "line 1: .*not in the context"),
        ("answer", "a.jsonl", question({"text": "b", "answer_start": 1}), "first has it at 2"),
        ("answer", "a.json", '{"data": [{"paragraphs": [{}]}]}', "article 1 is not in SQuAD"),
        ("chat", "a.jsonl", '{"messages": [{"role": "user"}]}', "line 1: .*`content`"),
    ],
)
def test_bad_records_are_refused_with_their_cure(load, write, task, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load(task, write(name, content))


def test_a_path_that_leads_nowhere_shows_what_is_there(load, write):
    path = write("a.jsonl", json_lines({"pair": {"en": "Hi"}}))
    with pytest.raises(InputError, match=r"'pair\.fr' matches nothing: 'pair' holds \{'en'"):
        load("text", path, columns={"text": "pair.fr"})


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize(
    ("late", "options", "expected", "kept"),
    [
        ({"Text Pair": "b", "label": "y"}, {}, ("a", "y", "b"), 3001),
        ({"类别": "y"}, {"columns": {"label": "类别"}}, ("a", "y"), 1),
        ({"meta": {"class": "y"}}, {"columns": {"label": "meta.class"}}, ("a", "y"), 1),
        ({"label": "y", "user": 7}, {"group_by": "user"}, ("a", "y", "7"), 3001),
    ],
)
def test_a_key_that_comes_late_is_a_column(load, write, name, late, options, expected, kept):
    records = [{"text": "a", "label": "x"}] * 3000 + [{"text": "a", **late}]
    content = json_lines(*records) if name == "a.jsonl" else json.dumps(records)
    found = load("classify", write(name, content), **options)
    assert (found.rows[-1], len(found.rows)) == (expected, kept)
    assert found.skipped == ({} if kept > 1 else {"empty label": 3000})


def test_a_key_that_never_comes_is_still_missing(load, write):
    path = write("a.jsonl", json_lines({"text": "a", "meta": {"label": "x"}}) * 3000)
    with pytest.raises(InputError, match="no column for the role 'label'"):
        load("classify", path)


@pytest.mark.parametrize(
    ("task", "document", "columns", "rows"),
    [
        ("tag", {"tokens": ["a"], "tags": ["O"]}, None, [(["a"], ["O"])]),
        ("tag", {"tokens": ["a b"], "tags": ["O B-X"]}, None, [(["a", "b"], ["O", "B-X"])]),
        ("text", {"labels": ["x"], "rows": [{"text": "a"}]}, None, [("a",)]),
        ("text", {"pair": {"en": "a", "de": "b"}}, {"text": "pair.en"}, [("a",)]),
        ("text", {"turns": ["a", "b"]}, {"text": "turns.1"}, [("b",)]),
    ],
)
def test_a_mapping_is_not_always_a_table_of_columns(load, write, task, document, columns, rows):
    assert load(task, write("a.json", json.dumps(document)), columns=columns).rows == rows


def test_a_table_of_columns_inside_a_mapping_is_not_one_row(load, write):
    table = {"text": ["a", "b"], "label": ["x", "y"]}
    path = write("a.json", json.dumps({"data": table}))
    assert load("classify", path).rows == [("a", "x"), ("b", "y")]
    with pytest.raises(InputError, match=r"a\.json: there are several tables \(train, test\)"):
        load("classify", write("a.json", json.dumps({"train": table, "test": table})))


def test_init_sees_the_rows_of_a_mapping_of_lists(write):
    path = write("a.json", json.dumps({"text": ["card lost", "late"], "label": ["x", "y"]}))
    sample = sample_of(resolve(Split.model_validate(path), ReadOptions()), {})
    assert [column.filled for column in sample.columns] == [["card lost", "late"], ["x", "y"]]
