"""One recipe's history with real Prefect and MLflow, and two erasures from it."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from byte_search import files_with
from flow_runs import Killed, kill
from in_process import train_here
from prefect import get_client
from typer.testing import CliRunner
from workshop import labelled_rows, write_recipe

from corpusmill import InputError, load_model
from corpusmill.cli.commands import app
from corpusmill.flows import erased_runs, prefect_server
from corpusmill.flows.embedded import _wait_until_recorded
from corpusmill.steps import finetune
from corpusmill.steps.erasure import removing
from corpusmill.store.disk import Disk
from corpusmill.tracking import erasure
from corpusmill.tracking.connection import connect

PLANTED = {"train": "zqxtrainer", "valid": "zqxvalidus", "test": "zqxtestius"}
FAULTY = "zqxfaulty"
ALL_WORDS = [FAULTY, *PLANTED.values()]


def command(*arguments):
    """The real command, in this process."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def as_json(*arguments):
    return json.loads(command(*arguments, "--json").stdout)


def write_splits(folder, *planted):
    rows = labelled_rows(400)
    for split, own in {"train": rows[:300], "valid": rows[300:340], "test": rows[340:]}.items():
        # With a wrong label, the test row is among the mistakes that the reports show.
        label = "tool" if split == "test" else "animal"
        extra = [(f"my dog {PLANTED[split].title()} " * 3, label)] if split in planted else []
        records = ({"text": text, "label": label} for text, label in [*own[:9], *extra, *own[9:]])
        (folder / f"{split}.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))


@pytest.fixture
def project(private_home, tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    write_splits(tmp_path, *PLANTED)
    recipe = write_recipe(
        tmp_path,
        task="text-classification",
        data={"things": {split: f"{split}.jsonl" for split in PLANTED}},
        model={"base": tiny_bert},
        tokenizer={"mode": "replace", "type": "word"},  # The export then has each training word.
        train={"steps": 100, "learning_rate": 0.005, "warm_start": "champion"},
    )
    with prefect_server():  # It keeps the database open throughout, as `up` does.
        yield SimpleNamespace(folder=tmp_path, recipe=recipe, home=private_home)


def places(home, text):
    return {path.partition("/")[0] for path in files_with(home, text)}


def test_erased_text_is_nowhere_and_the_champion_still_answers(project, monkeypatch):
    home, recipe, client = project.home, project.recipe, connect()
    command("run", recipe)
    [first] = erasure.all_runs()
    metrics = client.get_run(first.id).data.metrics
    assert as_json("forget", recipe)["store"] == []

    # A run fails on a row, and its error quotes that row. Somebody deletes the MLflow run.
    with (project.folder / "train.jsonl").open("a") as file:
        file.write(json.dumps({"text": {"subject": FAULTY}, "label": "animal"}))
    with pytest.raises(InputError, match=FAULTY):
        command("run", recipe)
    [failed] = [run for run in erasure.all_runs() if not run.finished]
    client.delete_run(failed.id)
    shutil.copy(home / "mlflow/mlflow.db", home / "mlflow/mlflow.0123abcd.db")
    _wait_until_recorded()
    with get_client(sync_client=True) as prefect:  # This leaves the flow run's artifacts.
        prefect.delete_flow_run(first.flow_run)
    assert places(home, FAULTY) == {"mlflow", "prefect"}
    assert places(home, PLANTED["test"]) == {"mlflow", "reports", "store"}
    assert places(home, PLANTED["valid"]) >= {"store"}

    # No model has trained on these three rows, so the champion stays.
    write_splits(project.folder, "train")
    words, before = [FAULTY, PLANTED["valid"], PLANTED["test"]], files_with(home, *ALL_WORDS)
    listed = as_json("forget", recipe, "--dry-run")
    assert (listed["rows"], listed["versions"], listed["refusal"]) == (2, [], None)
    with pytest.raises(InputError, match="Add --yes"):
        command("forget", recipe)
    assert files_with(home, *ALL_WORDS) == before
    assert "zqx" not in command("forget", recipe, "--yes").output.lower()
    assert files_with(home, *words) == []
    assert load_model("trial@champion").predict(["the old horse"])[0]["prediction"] == "animal"
    assert client.get_run(failed.id).info.lifecycle_stage == "deleted"

    # The champion has trained on this one. Only hashes show that now, as the shards are gone.
    # A warm start would keep its weights, so the refusal must ask for a cold one.
    write_splits(project.folder)
    with pytest.raises(InputError, match="trial@champion is version 1") as refusal:
        command("forget", recipe, "--yes")
    assert places(home, PLANTED["train"]) >= {"mlflow", "store"}
    *replacing, again = [line for line in str(refusal.value).split("\n") if line.startswith("  ")]
    for line in replacing:
        command(*shlex.split(line)[1:])
    _wait_until_recorded()
    stops = [
        (erasure, "tag_version"),
        (Disk, "free"),
        (removing, "_drop_requests"),
        (erased_runs, "compact"),
        (erasure, "remove_version_files"),
        (removing, "compact"),
        (removing, "erase_in_home"),
    ]
    for owner, name in stops:
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(owner, name, kill)
            command("forget", recipe, "--yes")
    command(*shlex.split(again)[1:], "--yes")
    assert files_with(home, *ALL_WORDS) == []
    assert "Nothing to erase" in command("forget", recipe).output

    erased, champion = erasure.all_versions()
    assert "corpusmill.erased" in erased.version.tags
    assert "corpusmill.erased" not in champion.version.tags
    assert len(list(home.glob("mlflow/**/*.safetensors"))) == 1
    assert len(list(home.glob("store/artifacts/finetune/*"))) == 1
    assert client.get_run(first.id).data.metrics == metrics
    assert client.get_run(first.id).data.params == first.params
    assert client.list_artifacts(champion.version.run_id, "reports")
    with closing(sqlite3.connect(home / "prefect/prefect.db")) as database:
        assert database.execute("SELECT count(*) FROM flow_run").fetchone() == (2,)
        for table in ("log", "artifact"):
            runs = database.execute(f"SELECT DISTINCT flow_run_id FROM {table}").fetchall()
            assert len(runs) == 1
    assert load_model("trial@champion").predict(["the old horse"])[0]["prediction"] == "animal"
    steps = as_json("run", recipe)["steps"]
    assert [step["name"] for step in steps if step["state"] == "computed"] == ["register"]
    _wait_until_recorded()
    assert files_with(home, *ALL_WORDS) == []
