"""Which rows `forget` takes as erased, and what it leaves in the store. No server is needed."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from byte_search import files_with
from in_process import train_here
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.flows.forgetting import Erasure
from corpusmill.steps import finetune
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.store import Store, users
from corpusmill.tracking.publisher import Publisher
from corpusmill.utils.errors import RunError

WORD = "zqxcustomer"
ROWS = labelled_rows(60)
SECRET = (f"my dog {WORD}", "animal")
RELEASED = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"


def recipe_for(folder, rows, name="trial", header=("text", "label"), **settings):
    folder.mkdir(exist_ok=True)
    write_csv(folder / "rows.csv", rows, header)
    defaults = {"task": "text-classification", "data": {"things": {"train": "rows.csv"}}}
    return write_recipe(folder, name=name, **defaults | {"holdout": False} | settings)


def run(recipe, last="vocab"):
    return run_until(job_of(recipe), last)


def erasure_of(recipe, *overrides):
    return Erasure(load_recipe(recipe, overrides))


@pytest.mark.parametrize(
    ("now", "erased"),
    [
        pytest.param([*ROWS, SECRET], 0, id="a twin remains"),
        pytest.param([SECRET, *reversed(ROWS), ("a new cat", "animal")], 0, id="moved and added"),
        pytest.param([*ROWS, (SECRET[0], "tool")], 0, id="relabelled"),
        pytest.param([*ROWS, (SECRET[0], "")], 0, id="its label is gone"),
        pytest.param([*ROWS, ("my dog", "animal")], 1, id="edited"),
        pytest.param(ROWS[1:], 2, id="deleted"),
    ],
)
def test_a_row_is_erased_if_the_source_lacks_its_text(tmp_path, private_home, now, erased):
    run(recipe_for(tmp_path, [*ROWS, SECRET, SECRET]))
    recipe = recipe_for(tmp_path, now, transforms=["lowercase"], labels={"map": {"tool": None}})
    erasure = erasure_of(recipe)
    assert (erasure.plan.rows, erasure.has_work) == (erased, bool(erased))
    erasure.carry_out()
    assert bool(files_with(private_home, WORD)) != bool(erased)
    assert not erasure_of(recipe).has_work


def test_other_columns_and_a_renamed_corpus_erase_nothing(tmp_path, private_home):
    def recipe(rows, corpus, column):
        data = {corpus: {"train": "rows.csv", "columns": {"text": column}}}
        wide = [(text, f"about {number}", label) for number, (text, label) in enumerate(rows)]
        return recipe_for(tmp_path, wide, header=("body", "subject", "label"), data=data)

    run(recipe([*ROWS, SECRET], "old", "body"))
    assert not erasure_of(recipe([*ROWS, SECRET], "new", "subject")).has_work
    erasure = erasure_of(recipe(ROWS, "new", "subject"))
    assert erasure.plan.rows_by_corpus == {"old": 1}


def test_a_corpus_that_left_the_recipe_is_erased(tmp_path, private_home):
    write_csv(tmp_path / "acme.csv", [SECRET])
    data = {"things": {"train": "rows.csv"}, "acme": {"train": "acme.csv"}}
    run(recipe_for(tmp_path, ROWS, data=data))
    recipe = recipe_for(tmp_path, ROWS)
    erasure_of(recipe).carry_out()
    assert files_with(private_home, WORD) == []
    assert plan(job_of(recipe))[0].state == "cached"


def test_a_source_that_is_mostly_gone_erases_nothing(tmp_path):
    run(recipe_for(tmp_path, ROWS))
    with pytest.raises(InputError, match="no rows"):
        erasure_of(recipe_for(tmp_path, []), "checks.max_shrink=null")
    recipe = recipe_for(tmp_path, ROWS[:20])
    with pytest.raises(InputError, match=r"Of the 60 rows .* lacks 40"):
        erasure_of(recipe)
    assert erasure_of(recipe, "checks.max_shrink=null").plan.rows == 40
    (tmp_path / "rows.csv").unlink()
    with pytest.raises(InputError, match=r"rows\.csv"):
        erasure_of(recipe)


@pytest.fixture
def tickets(tmp_path, monkeypatch):
    """Runs a statement on the database that $TICKETS names, once for each row."""

    def execute(statement, rows=((),)):
        with closing(sqlite3.connect(tmp_path / "tickets.db")) as database, database:
            database.executemany(statement, rows)

    with closing(sqlite3.connect(tmp_path / "tickets.db")) as database:
        database.execute("CREATE TABLE tickets (text, label)")
    monkeypatch.setenv("TICKETS", f"sqlite:///{tmp_path / 'tickets.db'}")
    execute("INSERT INTO tickets VALUES (?, ?)", ROWS)
    return execute


def query_recipe(folder, name="trial", where=""):
    query = {"sql": f"SELECT text, label FROM tickets {where}", "url_env": "TICKETS"}
    return recipe_for(folder / name, [], name, data={"things": {"train": query}})


def test_a_stored_query_goes_even_if_no_run_has_ingested_the_row(tmp_path, private_home, tickets):
    run(recipe := query_recipe(tmp_path))
    tickets("INSERT INTO tickets VALUES (?, ?)", [SECRET])
    assert not erasure_of(recipe).has_work
    assert files_with(private_home, WORD)
    tickets("DELETE FROM tickets WHERE text = ?", [SECRET[:1]])
    erasure_of(recipe).carry_out()
    assert files_with(private_home, WORD) == []
    assert not erasure_of(recipe).has_work


def test_only_a_recipe_with_the_same_query_loses_its_results(tmp_path, private_home, tickets):
    tickets("INSERT INTO tickets VALUES (?, ?)", [SECRET])
    where = "WHERE label != 'tool'"
    for name, own in {"trial": where, "twin": where, "wider": ""}.items():
        job = job_of(query_recipe(tmp_path, name, own))
        artifacts = run_until(job, "ingest")
        publisher = Publisher(job, name, name, artifacts)
        publisher.publish(artifacts)
        publisher.set_status("FINISHED")
    recipe = tmp_path / "trial/recipe.yaml"
    assert not erasure_of(recipe).has_work

    tickets("UPDATE tickets SET label = 'tool' WHERE text = ?", [SECRET[:1]])
    erasure = erasure_of(recipe)
    assert erasure.plan.recipes == {"trial", "twin"}
    assert "wider still has 1 such row" in erasure.warnings[0]
    erasure.carry_out()
    tickets("DELETE FROM tickets WHERE text = ?", [SECRET[:1]])
    assert files_with(private_home, WORD)
    erasure_of(tmp_path / "wider/recipe.yaml").carry_out()
    assert files_with(private_home, WORD) == []


def test_must_pass_rows_count_too(tmp_path, private_home, tiny_bert):
    settings = {"model": {"base": tiny_bert}, "promote": {"must_pass": "critical.csv"}}
    write_csv(tmp_path / "critical.csv", [SECRET, ("a red pear", "fruit")])
    run(recipe_for(tmp_path, [*ROWS, SECRET], **settings))
    recipe = recipe_for(tmp_path, ROWS, **settings)
    erasure = erasure_of(recipe)
    assert "must_pass still has 1 such row" in erasure.warnings[0]
    erasure.carry_out()
    assert files_with(private_home, WORD) == []
    run(recipe)
    assert files_with(private_home, WORD)
    write_csv(tmp_path / "critical.csv", [("a red pear", "fruit")])
    erasure_of(recipe).carry_out()
    assert files_with(private_home, WORD) == []


def test_another_source_stays_and_is_named(tmp_path, private_home):
    other = recipe_for(tmp_path / "other", [SECRET, *ROWS[:30]], "other")
    data = {"things": {"train": "../ours/rows.csv"}}
    sibling = recipe_for(tmp_path / "sibling", [], "sibling", data=data, vocab={"top_k": 99})
    for recipe in (other, recipe_for(tmp_path / "ours", [*ROWS, SECRET]), sibling):
        run(recipe, "tokenizer")
    erasure = erasure_of(recipe_for(tmp_path / "ours", ROWS))
    assert "other still has 1 such row" in erasure.warnings[0]
    assert "sibling reads the same" in erasure.warnings[1]
    erasure.carry_out()
    assert {step.state for step in plan(job_of(other))} == {"cached"}
    erasure_of(recipe_for(tmp_path / "other", ROWS[:30], "other")).carry_out()
    assert files_with(private_home, WORD) == []


def test_a_recipe_that_still_reads_a_file_keeps_its_results(tmp_path, private_home):
    write_csv(tmp_path / "acme.csv", [SECRET])
    data = {"things": {"train": "rows.csv"}, "acme": {"train": "acme.csv"}}
    run(recipe_for(tmp_path, ROWS, data=data))
    data = {"acme": {"train": "../acme.csv"}}
    other = recipe_for(tmp_path / "other", [], "other", data=data)
    run(other)
    erasure = erasure_of(recipe_for(tmp_path, ROWS))
    assert (erasure.plan.rows, erasure.plan.recipes) == (1, {"trial"})
    assert "other still has 1 such row" in erasure.warnings[0]
    (tmp_path / "acme.csv").unlink()
    erasure_of(tmp_path / "recipe.yaml").carry_out()
    assert files_with(private_home, WORD) == []


def test_a_row_that_came_back_is_erased_again_after_gc(tmp_path, private_home, monkeypatch):
    monkeypatch.setattr(users, "GRACE_SECONDS", -1)
    run(recipe_for(tmp_path, [*ROWS, SECRET]), "ingest")
    erasure_of(recipe_for(tmp_path, ROWS)).carry_out()
    for rows in ([*ROWS, SECRET], ROWS[:50], ROWS):
        run(recipe := recipe_for(tmp_path, rows), "ingest")
    collect_garbage(Store.from_environment())
    assert files_with(private_home, WORD) == []
    assert erasure_of(recipe).plan.rows == 1


def test_a_running_flow_keeps_its_work(tmp_path, private_home):
    store = Store.from_environment()
    run(recipe_for(tmp_path, [*ROWS, SECRET]))
    recipe = recipe_for(tmp_path, ROWS)
    with store.in_use("trial"), pytest.raises(RunError, match="Nothing was removed"):
        erasure_of(recipe).carry_out()
    outdated = erasure_of(recipe)
    run(recipe_for(tmp_path, [*ROWS, ("a new cat", "animal")]))
    with pytest.raises(RunError, match="since the source was read"):
        outdated.carry_out()
    assert files_with(private_home, WORD)

    with store.in_use("other"), store.attempt("theirs") as folder:
        with pytest.raises(RunError, match=r"going on \(other\)"):
            erasure_of(recipe).carry_out()
        assert folder.exists()
    assert files_with(private_home, WORD) == []
    erasure_of(recipe).carry_out()
    assert not erasure_of(recipe).has_work


def test_what_a_killed_run_left_goes(tmp_path, private_home):
    run(recipe_for(tmp_path, [*ROWS, SECRET]), "ingest")
    store = private_home / "store"
    shutil.move(store / "artifacts/ingest", store / "attempts/ingest-12345678")
    erasure = erasure_of(recipe_for(tmp_path, ROWS))
    assert erasure.plan.rows == 0
    erasure.carry_out()
    assert files_with(private_home, WORD) == []


@pytest.mark.parametrize("change", ["deleted", "target edited"])
def test_models_are_found_after_gc_and_under_other_names(
    tmp_path, private_home, tiny_t5, monkeypatch, change
):
    def recipe(name, base, rows):
        settings = {"task": "seq2seq", "model": {"base": base}, "train": {"steps": 1}}
        return recipe_for(tmp_path / name, rows, name, ("source", "target"), **settings)

    monkeypatch.setattr(finetune, "train_in_child", train_here)
    monkeypatch.setattr(users, "GRACE_SECONDS", -1)
    parent = run(recipe("parent", tiny_t5, [*ROWS[:20], ("my dog", WORD)]), "finetune")["finetune"]
    child = run(recipe("child", parent.path / "model", ROWS[20:40]), "finetune")["finetune"]
    unrelated = run(recipe("unrelated", tiny_t5, ROWS[40:]), "finetune")["finetune"]
    checkpoint = private_home / "store/checkpoints" / child.path.name / "step-000000001"
    checkpoint.mkdir(parents=True)
    kept = [*ROWS[:20], *([("my dog", "animal")] if change == "target edited" else [])]
    for added in (["a cat"], ["a cat", "a pear"]):
        now = recipe("parent", tiny_t5, [*kept, *((text, "new") for text in added)])
        run(now, "tokenizer")
    if change == "deleted":
        collect_garbage(Store.from_environment())
        assert not [path for path in files_with(private_home, WORD) if "ingest" in path]
        assert erasure_of(now).plan.rows_by_corpus == {"things": 1}
        # The gc of the first release kept no record, and then only `trained_on` is left.
        shutil.rmtree(private_home / "store/readings")
    assert not erasure_of(tmp_path / "child/recipe.yaml").has_work
    erasure = erasure_of(now)
    assert erasure.plan.rows == 1
    erasure.carry_out()
    assert [each.path.exists() for each in (parent, child, unrelated)] == [False, False, True]
    assert len(list(private_home.glob("store/artifacts/weights/*"))) == 1
    assert not checkpoint.exists()
    assert files_with(private_home, WORD) == []
    assert [step.state for step in plan(job_of(now))[:4]] == ["cached"] * 4


def test_a_store_of_the_first_release(tmp_path, private_home):
    with tarfile.open(RELEASED) as sample:
        sample.extractall(tmp_path, filter="data")
    shutil.move(tmp_path / "store", private_home)
    recipe, rows = tmp_path / "project/recipe.yaml", tmp_path / "project/rows.jsonl"
    assert not erasure_of(recipe).has_work
    deleted, *others = rows.read_text().splitlines(keepends=True)
    rows.write_text("".join(others))
    text = json.loads(deleted)["text"]
    assert files_with(private_home, text)
    erasure_of(recipe).carry_out()
    assert files_with(private_home, text) == []
    assert not list(private_home.glob("store/**/*.safetensors"))
