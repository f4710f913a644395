"""`corpusmill versions`, NAME@3, and what is left of an erased version."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner
from workshop import classifier_recipe, corpusmill, job_of

from corpusmill import InputError, load_model
from corpusmill.api.history.diffing import diff_versions
from corpusmill.api.trained_model import find_export
from corpusmill.cli.commands import app
from corpusmill.cli.history import show_versions
from corpusmill.store import Store
from corpusmill.tracking import version_list
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.tracking.repair import repair_overwritten
from corpusmill.tracking.version import DIGEST, ERASED, KEY
from corpusmill.tracking.version_list import list_versions


def export_of(router, number):
    return router.runs[number - 1]["finetune"].folder / "model"


@contextmanager
def alias(name, number):
    connect().set_registered_model_alias("router", name, str(number))
    try:
        yield
    finally:
        connect().delete_registered_model_alias("router", name)


def test_the_command_lists_every_version_and_imports_no_slow_library(router):
    database = router.home / "mlflow/mlflow.db"
    before = database.read_bytes()
    process = corpusmill("versions", "router", "--json", python_flags=["-X", "importtime"])
    rows = json.loads(process.stdout)["versions"]
    assert [row["version"] for row in rows] == [1, 2, 3]
    assert rows[2]["verdict"].startswith("Promoted: f1") and rows[2]["metric"] == "f1"
    for row, run in zip(rows, router.runs, strict=True):
        assert row["rows"] == run["transform"].read_json("data.json")["rows"]
        assert row["score"] == run["evaluate"].read_json("metrics.json")["metrics"][row["metric"]]
        stored = connect().get_model_version("router", str(row["version"]))
        assert (row["aliases"], row["verdict"]) == (stored.aliases, stored.tags["verdict"])
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "corpusmill.tracking.peek" in imported and not imported & {"mlflow", "torch", "prefect"}
    assert database.read_bytes() == before


def test_mlflows_client_gives_the_same_list_as_the_database(router, monkeypatch):
    from_database = list_versions("router")
    monkeypatch.setattr(version_list, "peek_model", lambda name: None)
    assert list_versions("router") == from_database


def test_a_rollback_in_mlflow_shows_as_a_pin_before_any_run_records_it(router, capsys):
    champion = connect().get_model_version_by_alias("router", "champion").version
    assert not any(row["pinned"] for row in list_versions("router"))
    connect().set_registered_model_alias("router", "champion", "1")
    try:
        show_versions("router", list_versions("router"))
    finally:
        connect().set_registered_model_alias("router", "champion", champion)
    shown = capsys.readouterr().out
    assert "(pinned)" in shown and "promote router --unpin" in shown
    assert "corpusmill diff router 2 3" in shown


@pytest.mark.parametrize(
    "command",
    [
        list_versions,
        lambda name: load_model(f"{name}@1"),
        lambda name: diff_versions(name, "1", "2", None),
        lambda name: promote_by_hand(name, 1, "champion", None),
    ],
)
def test_a_wrong_name_gets_a_suggestion_and_creates_no_registry(
    command, month, private_home, monkeypatch
):
    with pytest.raises(InputError, match="No model named 'routr'"):
        command("routr")
    assert not (private_home / "mlflow").exists()
    monkeypatch.setenv("CORPUSMILL_HOME", str(month.home))
    with pytest.raises(InputError, match="Did you mean 'router'"):
        command("routr")


def test_a_number_works_wherever_an_alias_does(router, tmp_path):
    assert [find_export(f"router@{n}") for n in (1, 2)] == [export_of(router, n) for n in (1, 2)]
    assert load_model("router@3").predict(["my old hammer"])[0]["prediction"] == "thing"
    job = job_of(classifier_recipe(tmp_path, model={"base": "router@1", "teacher": "router@2"}))
    assert [job.base.folder(), job.teacher.folder()] == [export_of(router, n) for n in (1, 2)]
    with pytest.raises(InputError, match=r"has no version 9\. Its newest are 1, 2, 3"):
        load_model("router@9")
    with pytest.raises(InputError, match=r"no alias 'champ'\. Did you mean 'champion'"):
        load_model("router@champ")


@pytest.mark.parametrize("words", [["router@3"], ["router", "v3"], ["router", "champion"]])
def test_promote_takes_a_version_in_every_spelling(router, words):
    process = CliRunner().invoke(app, ["promote", *words])
    assert "Version 3 is already router@champion." in process.stdout


def test_an_alias_of_digits_keeps_its_meaning_and_says_so(router, caplog):
    with alias("1", 2):
        assert find_export("router@v1") == export_of(router, 1)
        assert not caplog.text
        assert find_export("router@1") == export_of(router, 2)
    assert "which version 2 has" in caplog.text and "router@v1" in caplog.text


def test_an_erased_version_is_listed_but_never_loaded_promoted_restored_or_reused(router, tmp_path):
    """The store still has its files here, and a later version shares its empty folder."""
    client, export = connect(), router.runs[0]["finetune"]
    first = client.get_model_version("router", "1")
    client.create_registered_model("erasing")
    tags = {**first.tags, ERASED: "2027-01-31"}
    client.create_model_version("erasing", str(tmp_path), None, tags, description=first.description)
    client.create_model_version("erasing", str(tmp_path), None, {DIGEST: "other", KEY: "0" * 32})
    row = list_versions("erasing")[0]
    assert (row["erased"], row["score"]) == ("2027-01-31", list_versions("router")[0]["score"])
    for command in (
        lambda: load_model("erasing@1"),
        lambda: promote_by_hand("erasing", 1, "champion", None),
        lambda: diff_versions("erasing", "1", "2", None),
    ):
        with pytest.raises(InputError, match="erased by `corpusmill forget` on 2027-01-31"):
            command()
    registry = ModelRegistry("erasing", Store.from_environment())
    repair_overwritten(registry)
    assert registry.version(1).source == str(tmp_path) and not list(tmp_path.iterdir())
    assert registry.find(export) is None and not registry.aliases()


def test_a_version_of_the_first_release_is_listed(router, tmp_path):
    archive = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    tags = json.loads((tmp_path / "facts.json").read_text())["tags"]
    client = connect()
    run = client.create_run(experiment_id("things")).info
    client.log_artifacts(run.run_id, str(tmp_path / "version"), "model")
    client.create_registered_model("things")
    client.create_model_version("things", f"{run.artifact_uri}/model", run.run_id, tags)
    client.set_registered_model_alias("things", "champion", "1")
    [row] = list_versions("things")
    assert (row["metric"], row["score"], row["rows"]["test"]) == ("accuracy", 1, 38)
    assert (row["aliases"], row["pinned"], row["verdict"]) == (["champion"], [], "Promoted")
    assert client.get_model_version("things", "1").tags == tags
