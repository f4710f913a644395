"""Splits that are SQL queries, on SQLite. tests/scaling/test_postgres_source.py has PostgreSQL."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill.corpora.sql import database
from corpusmill.corpora.sql.statement import order_terms, positions_of
from corpusmill.data import shards
from corpusmill.recipe import load_recipe, parse_recipe
from corpusmill.recipe.job import Job
from corpusmill.report import DataReport
from corpusmill.steps.estimate import data_needs
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview
from corpusmill.steps.resolve import resolve_job, same_rows_as
from corpusmill.store import Store
from corpusmill.utils.errors import InputError, RunError

ROWS = [(number, *row) for number, row in enumerate(labelled_rows(120), start=1)]
QUERY = "SELECT id, message, queue FROM tickets"


@pytest.fixture
def fill(tmp_path, monkeypatch):
    monkeypatch.setenv("TICKETS_DB", "sqlite:///tickets.db")

    def fill(rows):
        with closing(sqlite3.connect(tmp_path / "tickets.db")) as connection, connection:
            connection.execute("DROP TABLE IF EXISTS tickets")
            connection.execute("CREATE TABLE tickets (id, message, queue)")
            connection.executemany("INSERT INTO tickets VALUES (?, ?, ?)", rows)

    fill(ROWS)
    return fill


def recipe(folder, sql=QUERY, columns=None, split=None, **settings):
    corpus = {
        "train": {"sql": sql, "url_env": "TICKETS_DB", **(split or {})},
        "columns": columns or {"id": "id", "text": "message", "label": "queue"},
    }
    defaults = {"task": "text-classification", "data": {"tickets": corpus}}
    return write_recipe(folder, **defaults | settings)


def read(folder, sql, **settings):
    return list(preview(load_recipe(recipe(folder, sql, holdout=False, **settings)), "train"))


def test_a_query_gives_the_splits_of_the_same_rows_in_a_file(fill, tmp_path):
    from_query = run_until(job_of(recipe(tmp_path)), "transform")["transform"]
    write_csv(tmp_path / "rows.csv", [row[1:] for row in ROWS])
    data = {"tickets": {"train": "rows.csv"}}
    from_file = run_until(job_of(recipe(tmp_path, data=data)), "transform")["transform"]
    for split in ("train", "valid", "test"):
        assert from_query.under(split) == from_file.under(split) != {}


@pytest.mark.parametrize("sql", [QUERY, f"{QUERY} ORDER BY queue DESC", "SELECT * FROM tickets;"])
def test_only_other_rows_change_the_key(fill, tmp_path, sql):
    file = recipe(tmp_path, sql)
    run_until(job_of(file), "transform")
    for seed in range(3):
        fill(random.Random(seed).sample(ROWS, len(ROWS)))
        assert [step.state for step in plan(job_of(file))[:2]] == ["cached", "cached"]
    fill([*ROWS, ROWS[0]])
    assert plan(job_of(file))[0].reason == "tickets.train from $TICKETS_DB changed"


def test_appended_rows_leave_earlier_shards_as_they_are(fill, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 25)
    file = recipe(tmp_path, "SELECT message, queue, id FROM tickets")
    fill(ROWS[:100])
    before = run_until(job_of(file), "ingest")["ingest tickets"].under("train")
    fill(ROWS[::-1])
    after = run_until(job_of(file), "ingest")["ingest tickets"].under("train")
    assert len(before) == 4 and before.items() < after.items()


def test_order_by_is_kept(fill, tmp_path):
    newest_first = [str(row[0]) for row in ROWS[::-1]]
    for clause in ("ORDER BY id DESC", "order by -id", 'ORDER BY tickets."id" DESC LIMIT 500'):
        assert [row["id"] for row in read(tmp_path, f"{QUERY} {clause}")] == newest_first


@pytest.mark.parametrize(
    ("sql", "positions"),
    [
        ("SELECT a, row_number() OVER (ORDER BY a) FROM (SELECT a FROM t ORDER BY b)", []),
        ("SELECT a FROM t WHERE b = 'order by a' -- order by a", []),
        ('SELECT * FROM t ORDER BY t."B c" DESC NULLS LAST, 1 LIMIT 3;', [1, 0]),
        ("SELECT * FROM t ORDER BY a, lower(b)", None),
        ("SELECT * FROM t ORDER BY unselected", None),
    ],
)
def test_the_columns_of_order_by(sql, positions):
    assert positions_of(order_terms(sql), ["a", "B c"]) == positions


def test_a_job_keeps_its_rows_when_the_database_changes(fill, tmp_path):
    file = recipe(tmp_path)
    job = Job.model_validate_json(job_of(file).model_dump_json())
    fill(ROWS[:50])
    with same_rows_as([job]):
        assert job_of(file, "seed=1").parts == job.parts
    assert job_of(file).parts != job.parts
    (tmp_path / "tickets.db").unlink()
    report = DataReport(job, run_until(job, "transform")["transform"])
    assert report.overview()[0].rows[0][:2] == ["tickets", 120]
    assert "tickets.db" not in job.model_dump_json() + report.html()


def test_planning_stores_no_rows(fill, tmp_path):
    job = resolve_job(load_recipe(recipe(tmp_path)), store_rows=False)
    assert plan(job) and data_needs(job)[0].disk > 0
    assert not list(Store.from_environment().root.rglob("*.parquet"))


def test_colons_percent_signs_and_semicolons_stay_text(fill, tmp_path):
    sql = "SELECT 1 id, 'a :b; 5% %s ?' message, 'x' queue FROM tickets WHERE id LIKE '%120' -- ;"
    assert read(tmp_path, sql) == [{"id": "1", "text": "a :b; 5% %s ?", "label": "x"}]


def test_cells_of_mixed_types(fill, tmp_path):
    fill([(1, 7, 1), (2, 2.5, 1.0), (3, "é".encode(), "b"), (4, None, "b"), (5, "a", None)])
    rows = read(tmp_path, "SELECT *, x'ff' AS photo FROM tickets")
    assert [tuple(row.values()) for row in rows] == [
        ("1", "7", "1"),
        ("2", "2.5", "1"),
        ("3", "é", "b"),
    ]
    fill([(1, "a", "b"), (9, b"\xff", "b")])
    for sql in (QUERY, "SELECT id, CAST(message AS TEXT) AS message, queue FROM tickets"):
        with pytest.raises(InputError, match=r"TICKETS_DB, row 2 \(id 9\): 'text' is not UTF-8"):
            read(tmp_path, sql)


def test_words_in_rows_keep_their_order_or_are_refused(fill, tmp_path):
    fill([(1, "we", "O"), (1, "like", "O"), (1, "Oslo", "B-LOC"), (2, "so", "O"), (2, "be", "O")])
    columns = {"id": "id", "sentence_id": "id", "tokens": "message", "tags": "queue"}
    settings = {"task": "token-classification", "columns": columns}
    rows = read(tmp_path, f"{QUERY} ORDER BY id", **settings)
    assert [(row["id"], *row["tokens"]) for row in rows] == [
        ("1", "we", "like", "Oslo"),
        ("2", "so", "be"),
    ]
    with pytest.raises(InputError, match="Add an ORDER BY"):
        read(tmp_path, QUERY, **settings)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("DELETE FROM tickets", "only reads"),
        (f"{QUERY}; DROP TABLE tickets", "one statement"),
        ("WITH old AS (SELECT 1) DELETE FROM tickets RETURNING *", "readonly database"),
        ("SELECT nope FROM tickets", "no such column: nope. Correct `sql`"),
        ("SELECT id, message FROM tickets", "no column 'queue'.*: 'id', 'message'"),
        (f"{QUERY} WHERE id < 0", "result has no rows. Check `sql`"),
    ],
)
def test_a_bad_query_is_named_and_changes_nothing(fill, tmp_path, sql, message):
    before = (tmp_path / "tickets.db").read_bytes()
    with pytest.raises(InputError, match=message):
        read(tmp_path, sql)
    assert (tmp_path / "tickets.db").read_bytes() == before


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("", "TICKETS_DB is not set"),
        ("hunter2", "holds no database URL"),
        ("postgresql://me:a@hunter2@127.0.0.1/db", "%40"),
        ("postgresql://me:a@127.0.0.1/hunter2@127.0.0.1/db", "%40"),
        ("sqlite:///hunter2.db", "no SQLite file"),
        ("sqlite:///recipe.yaml", "not a database"),
        ("hunter2://me:hunter2@127.0.0.1/db", "does not know the kind"),
        ("mysql+pymysql://me:hunter2@127.0.0.1/db", "needs the driver 'pymysql'"),
    ],
)
def test_a_bad_url_is_never_shown(fill, tmp_path, monkeypatch, url, message):
    monkeypatch.setenv("TICKETS_DB", url)
    with pytest.raises(InputError, match=message) as raised:
        read(tmp_path, QUERY)
    assert "hunter2" not in str(raised.value)
    assert not list(tmp_path.glob("hunter2*"))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ({"url_env": "postgresql://me:hunter2@127.0.0.1/db"}, "name of an environment variable"),
        ({"url_env": None}, "both `sql` and `url_env`"),
        ({"path": "rows.csv"}, "Give either"),
        ({"path": "postgresql://me:hunter2@127.0.0.1/db"}, "a database's URL. .* url_env"),
        ({"table": "tickets"}, "`table` is for files"),
    ],
)
def test_a_bad_split(tmp_path, split, message):
    with pytest.raises(InputError, match=message) as raised:
        load_recipe(recipe(tmp_path, split=split))
    assert "hunter2" not in str(raised.value)


def test_a_relative_path_starts_at_the_folder_of_a_stored_recipe(fill, tmp_path, monkeypatch):
    form = json.loads(load_recipe(recipe(tmp_path)).model_dump_json())
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert resolve_job(parse_recipe(form, tmp_path)).parts["tickets"]["train"]
    (elsewhere / "tickets.db").touch()
    with pytest.raises(InputError, match="Make it absolute"):
        resolve_job(parse_recipe(form, tmp_path))


def test_a_locked_database_is_tried_again(fill, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_SQLITE_BUSY_SECONDS", 0)
    with closing(sqlite3.connect(tmp_path / "tickets.db")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(RunError, match="locked"):
            read(tmp_path, QUERY)
