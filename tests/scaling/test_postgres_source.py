"""Splits that are SQL queries, on a real PostgreSQL."""

import traceback
from contextlib import closing

import pytest
from scaling.servers import free_ports, postgres
from workshop import job_of, write_recipe

from corpusmill.corpora.sql.database import Database
from corpusmill.recipe import load_recipe
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.preview import preview
from corpusmill.utils.errors import InputError, RunError

QUERY = "SELECT id, created_at, message AS text, queue AS label FROM tickets"


@pytest.fixture(scope="module")
def address():
    with postgres("support") as address:
        yield address


@pytest.fixture
def execute(address, monkeypatch):
    import psycopg2

    monkeypatch.setenv("TICKETS_DB", f"postgresql://{address}/support")
    with closing(psycopg2.connect(f"postgresql://{address}/support")) as connection:
        connection.autocommit = True
        execute = connection.cursor().execute
        execute("""
            DROP TABLE IF EXISTS tickets;
            CREATE TABLE tickets AS SELECT
                n AS id, timestamptz '2026-01-01' + n / 10 * interval '1 day' AS created_at,
                'ticket ' || n AS message, 'queue ' || n % 3 AS queue
            FROM generate_series(1, 200) n
        """)
        yield execute


def recipe(folder, sql=QUERY, columns=None, **settings):
    corpus = {"train": {"sql": sql, "url_env": "TICKETS_DB"}, "columns": columns or {"id": "id"}}
    return write_recipe(folder, task="text-classification", data={"tickets": corpus}, **settings)


@pytest.mark.parametrize("order", ["", "ORDER BY created_at"])
def test_rows_that_an_update_moved_stay_cached(execute, address, tmp_path, private_home, order):
    file = recipe(tmp_path, f"{QUERY} {order}", holdout={"by_time": "created_at"})
    run_until(job_of(file), "transform")
    execute("UPDATE tickets SET queue = queue WHERE id % 7 = 0")
    assert [step.state for step in plan(job_of(file))[:2]] == ["cached", "cached"]
    execute("UPDATE tickets SET queue = 'other' WHERE id = 7")
    assert plan(job_of(file))[0].state == "compute"
    password = address.partition(":")[2].partition("@")[0].encode()
    assert not [f for f in private_home.rglob("*") if f.is_file() and password in f.read_bytes()]


def test_cells_of_every_type(execute, tmp_path):
    sql = """
        SELECT '00000000-0000-0000-0000-00000000000a'::uuid AS id, 1.50::numeric AS price,
            date '2026-12-31' AS day, '{"body": "50% :off"}'::jsonb AS mail, 'é'::bytea AS raw,
            NULL AS nothing, true AS urgent, ARRAY['a', 'b'] AS label, '\\xff'::bytea AS photo;
    """
    template = "{price}|{day}|{mail.body}|{raw}|{nothing}|{urgent}"
    file = recipe(tmp_path, sql, {"id": "id", "text": {"template": template}}, holdout=False)
    assert list(preview(load_recipe(file), "train")) == [
        {
            "id": "00000000-0000-0000-0000-00000000000a",
            "text": "1.50|2026-12-31|50% :off|é||true",
            "label": ["a", "b"],
        }
    ]


def test_rows_are_streamed_from_one_snapshot(execute, tmp_path):
    with closing(Database("TICKETS_DB", tmp_path)) as database:
        # A client-side cursor would fetch the last row too, and fail on it.
        with database.query("SELECT 1 / (9000 - n) FROM generate_series(1, 9000) n") as (_, rows):
            assert tuple(next(rows)) == (0,)
        execute("DELETE FROM tickets")
        with database.query("SELECT count(*) FROM tickets") as (_, rows):
            assert tuple(next(rows)) == (200,)


def test_a_query_cannot_write(execute, tmp_path):
    execute("CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM tickets RETURNING 1'")
    with pytest.raises(InputError, match="read-only transaction"):
        job_of(recipe(tmp_path, "SELECT wipe()"))


def test_failures_say_whether_to_try_again_and_hide_the_url(
    execute, address, tmp_path, monkeypatch
):
    login, _, server = address.partition("@")
    ending = "SELECT pg_terminate_backend(pg_backend_pid())"
    for url, sql, kind, message in [
        (f"{address}/support", "SELECT mesage FROM tickets", InputError, "meant .*tickets.message"),
        (f"{address}/support", ending, RunError, "closed the connection"),
        (f"{address}/support", "SELECT date '20260-01-01'", InputError, "cannot read: year 20260"),
        (f"{address}/support?sslmode=require", QUERY, InputError, "SSL options"),
        (f"{address}/hunter2", QUERY, InputError, "is not on its server"),
        (f"{address}/support?hunter2=1", QUERY, InputError, "has an option"),
        (f"mill:hunter2@{server}/support", QUERY, InputError, "refused the user or the password"),
        (f"{login}@127.0.0.1:{free_ports(1)[0]}/support", QUERY, RunError, "cannot be reached"),
    ]:
        monkeypatch.setenv("TICKETS_DB", f"postgres://{url}")
        with pytest.raises(kind, match=message) as raised:
            job_of(recipe(tmp_path, sql))
        shown = "".join(traceback.format_exception(raised.value))
        assert not [part for part in ("hunter2", "127.0.0.1", login) if part in shown]
