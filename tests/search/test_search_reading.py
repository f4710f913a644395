"""Queries and documents from tables, databases and BEIR folders."""

import gzip
import json
import sqlite3
from collections import Counter
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from toy_search import write_jsonl
from workshop import job_of, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.corpora.reading import read
from corpusmill.data.roles import SEARCH_ROLES


def rows_of(folder, split="train", skipped=None, **corpus):
    job = job_of(write_recipe(folder, task="embedding", data={"c": corpus}))
    counts = Counter() if skipped is None else skipped
    tables = (t for source in job.parts["c"][split] for t in read(source, SEARCH_ROLES, counts))
    rows = (row for table in tables for row in table.select(SEARCH_ROLES.allowed).to_pylist())
    return [tuple(row.values()) for row in rows]


@pytest.mark.parametrize(
    ("record", "rows"),
    [
        ({"query": "q", "positive": "p"}, [("q", "p", [], 1)]),
        ({"Question": "q", "Answer": "[1, 2]"}, [("q", "[1, 2]", [], 1)]),
        ({"anchor": "q", "positive": "p", "negative": "n"}, [("q", "p", ["n"], 1)]),
        ({"query": "q", "positive": "p", "relevance": 2.0}, [("q", "p", [], 2)]),
        (
            {"query": "q", "answer": "p", "negative_1": "n", "negative_2": "", "negative_3": "m"},
            [("q", "p", ["n", "m"], 1)],
        ),
        (
            {"query": "q", "pos": ["p", "r", "p"], "neg": ["n", "it's"], "neg_scores": [0, 1]},
            [("q", "p", ["n", "it's"], 1), ("q", "r", ["n", "it's"], 1)],
        ),
        (
            {"query": "q", "positive_passages": [{"title": "T", "text": "p"}], "neg": []},
            [("q", "T p", [], 1)],
        ),
    ],
)
@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv", "xlsx", "sql"])
def test_a_layout_gives_the_same_rows_in_every_format(tmp_path, monkeypatch, kind, record, rows):
    cells = [str(value) if isinstance(value, list) else value for value in record.values()]
    train = path = tmp_path / f"rows.{kind}"
    if kind == "jsonl":
        write_jsonl(path, [record])
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist([record]), path)
    elif kind == "csv":
        write_csv(path, [cells], list(record))
    elif kind == "xlsx":
        book = Workbook()
        book.active.append(list(record))
        book.active.append(cells)
        book.save(path)
    else:
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(f"CREATE TABLE pairs ({', '.join(record)})")
            database.execute(f"INSERT INTO pairs VALUES ({', '.join('?' * len(cells))})", cells)
        monkeypatch.setenv("PAIRS", f"sqlite:///{path}")
        train = {"sql": "SELECT * FROM pairs", "url_env": "PAIRS"}
    assert rows_of(tmp_path, train=train) == rows


def test_columns_name_several_negatives_or_none(tmp_path):
    write_csv(tmp_path / "a.csv", [("q", "p", "n", "m")], ("ask", "doc", "neg", "other"))
    for negative, wanted in ((["other", "neg"], ["m", "n"]), ([], [])):
        columns = {"query": "ask", "positive": "doc", "negative": negative}
        assert rows_of(tmp_path, train="a.csv", columns=columns) == [("q", "p", wanted, 1)]


def test_an_answer_beside_a_passage_is_not_taken_for_the_document(tmp_path):
    write_csv(tmp_path / "a.csv", [("q", "in 1066", "1066")], ("question", "context", "answer"))
    with pytest.raises(InputError, match="no column for the role 'positive'"):
        rows_of(tmp_path, train="a.csv")


def test_a_document_that_is_labelled_0_is_never_a_positive(tmp_path):
    write_csv(tmp_path / "a.csv", [("q", "p", 1), ("q", "n", 0)], ("question", "answer", "label"))
    with pytest.raises(InputError, match=r"a\.csv, line 3: 'label' is 0.*relevance: label"):
        rows_of(tmp_path, train="a.csv")
    assert rows_of(tmp_path, train="a.csv", columns={"relevance": "label"}) == [("q", "p", [], 1)]
    assert len(rows_of(tmp_path, train="a.csv", columns={"relevance": []})) == 2


def test_negatives_that_begin_late_are_not_lost(tmp_path):
    pair = {"query": "q", "pos": "p"}
    write_jsonl(tmp_path / "a.jsonl", [*[pair] * 2100, pair | {"neg": "n"}])
    with pytest.raises(InputError, match="'neg' is missing from the first"):
        rows_of(tmp_path, train="a.jsonl")


DOCUMENTS = [
    {"_id": 1, "title": "Dogs", "text": "They bark."},
    {"_id": "2", "title": None, "text": "Cats purr. "},
    {"_id": "3", "title": "", "text": ""},
]
HEADER = "query-id\tcorpus-id\tscore\n"


def beir(folder, documents=DOCUMENTS, **qrels):
    (folder / "b" / "qrels").mkdir(parents=True)
    lines = "".join(json.dumps(each) + "\n" for each in documents)
    (folder / "b/corpus.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    write_jsonl(folder / "b/queries.jsonl", [{"_id": 1, "text": "one"}, {"_id": 2, "text": "two"}])
    for name, text in qrels.items():
        (folder / "b/qrels" / f"{name}.tsv").write_bytes(text.encode())
    return {"format": "beir", "train": "b"}


@pytest.mark.parametrize(
    "qrels",
    [
        f"{HEADER}1\t2\t2\n1\t1\t1\n2\t1\t0\n2\t9\t-1\n2\t3\t1\n",
        "\ufeff1\t2\t2\r\n1\t1\t1.0\r\n2\t1\t0\r\n2\t9\t-1\r\n2\t3\t1",
        "1 0 2 2\n1 0 1 1\n2 0 1 0\n2 0 9 -1\n2 0 3 1\n",
        "corpus-id\tquery-id\tscore\n2\t1\t2\n1\t1\t1\n1\t2\t0\n9\t2\t-1\n3\t2\t1\n",
    ],
    ids=["usual", "windows", "trec", "swapped"],
)
def test_judgements_are_joined_with_their_texts(tmp_path, qrels):
    skipped = Counter()
    rows = rows_of(tmp_path, skipped=skipped, **beir(tmp_path, train=qrels))
    assert rows == [("one", "Cats purr.", [], 2), ("one", "Dogs They bark.", [], 1)]
    assert skipped == {"judged not relevant": 2, "empty positive": 1}


@pytest.mark.parametrize(
    ("line", "extra", "message"),
    [
        ("1\t9\t1", {}, r"train\.tsv, line 2: no document in .*corpus\.jsonl\.gz has the id '9'"),
        ("9\t1\t1", {}, r"train\.tsv, line 2: no query in .*queries\.jsonl has the id '9'"),
        ("1\t1\t0.5", {}, r"train\.tsv, line 2: the score holds '0\.5'"),
        ("1,1,1", {}, r"train\.tsv, line 2: this is not a query's id"),
        ("1\t1\t1", {"_id": "1", "text": "x"}, r"jsonl\.gz, line 4: line 1 has the id '1' too"),
        ("1\t1\t1", {"_id": "4", "body": "x"}, r"jsonl\.gz, line 4: .* lacks `_id` or `text`"),
        ("1\t1\t1", {"_id": "4", "text": "\ud83d"}, r"jsonl\.gz, line 4: .* surrogate"),
    ],
)
def test_a_fault_in_a_beir_folder_has_its_file_and_line(tmp_path, line, extra, message):
    corpus = beir(tmp_path, [*DOCUMENTS, extra] if extra else DOCUMENTS, train=HEADER + line)
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, **corpus)


def test_a_folder_gives_the_splits_that_it_has_and_the_recipe_leaves_open(tmp_path):
    corpus = beir(tmp_path, train="1\t1\t1", dev="2\t1\t1")
    assert rows_of(tmp_path, "valid", **corpus) == [("two", "Dogs They bark.", [], 1)]
    assert rows_of(tmp_path, "test", test="b/qrels/dev.tsv", **corpus)[0][0] == "two"
    recipe = write_recipe(tmp_path, task="embedding", data={"c": corpus})
    assert list(job_of(recipe).recipe.held_out_fractions("c")) == ["test"]
    assert list(job_of(recipe, "data.c.train=b/qrels/train.tsv").parts["c"]) == ["train"]
    for given, message in (
        (corpus | {"test": "b"}, r"no qrels/test\.tsv here"),
        (corpus | {"train": "typo"}, "no such folder"),
        ({"train": "b"}, "Set `format: beir`"),
    ):
        with pytest.raises(InputError, match=message):
            rows_of(tmp_path, **given)
