"""Everything that a release has stored still opens. The samples are never written again."""

import inspect
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name

import mlflow
import numpy as np
import pytest
from promises.shapes import assert_holds, assert_shape
from workshop import corpusmill, job_of, labelled_rows

from corpusmill import InputError, load_model
from corpusmill.cli.output_folder import marked_card, write_folder
from corpusmill.data.prepared import PreparedData
from corpusmill.data.shards import input_hashes
from corpusmill.flows import train
from corpusmill.flows.recipe_flow import stored_recipe
from corpusmill.models.layout import read_trained_on
from corpusmill.objectives import OBJECTIVES
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until
from corpusmill.steps.preview import preview
from corpusmill.store import Store
from corpusmill.tracking.connection import connect, registry_uri, tracking_uri
from corpusmill.tracking.experiments import experiment_id
from corpusmill.training import checkpoints
from corpusmill.utils.errors import RunError
from corpusmill.utils.login import stack_login

SAMPLES = Path(__file__).with_name("samples")
ARCHIVES = sorted(SAMPLES.glob("formats-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def sample(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def expected(sample):
    return json.loads((sample / "facts.json").read_text())


@pytest.fixture
def store(sample, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_STORE", str(sample / "store"))
    return Store.from_environment()


@pytest.fixture
def registered(sample, expected):
    """The stored version, as the champion of a registry whose store is lost."""
    client = connect()
    run = client.create_run(experiment_id("things")).info
    client.log_artifacts(run.run_id, str(sample / "version"), "model")
    client.create_registered_model("things")
    client.create_model_version("things", f"{run.artifact_uri}/model", run.run_id, expected["tags"])
    client.set_registered_model_alias("things", "champion", "1")


def test_an_export_of_each_task_gives_the_answers_that_it_gave(sample):
    exports = list((sample / "exports").iterdir())
    assert len(exports) >= 7 and {export.name for export in exports} <= set(OBJECTIVES.names())
    for export in exports:
        then = json.loads((export / "answers.json").read_text())
        assert_holds(load_model(export / "model").predict(then["inputs"]), then["answers"])


def test_every_result_opens_and_gc_keeps_the_last_run(sample, store):
    folders = list(sample.glob("store/artifacts/*/*"))
    assert {folder.parent.name for folder in folders} >= {"ingest", "finetune", "evaluate"}
    assert all(store.open(str(folder)).files for folder in folders)
    swept = json.loads(corpusmill("gc", "--json").stdout)
    assert_shape(swept, "gc")
    assert swept["kept"]["last runs"]["items"] > 5
    assert list(sample.glob("store/artifacts/finetune/*/model/model.safetensors"))
    assert list(sample.glob("store/checkpoints/*/step-*"))


def test_plan_says_what_changed_since_the_stored_run(sample, store):
    with (sample / "project/rows.jsonl").open("a") as rows:
        rows.write('{"text": "one more dog", "label": "animal"}\n')
    planned = json.loads(corpusmill("plan", sample / "project/recipe.yaml", "--json").stdout)
    assert_shape(planned, "plan")
    assert "/sample/project/rows.jsonl is gone" in planned["steps"][0]["reason"]


def test_training_goes_on_from_the_checkpoint(sample, expected, in_process):
    [stored] = sample.glob("store/checkpoints/*/")
    assert checkpoints.latest_valid(stored)[1] == expected["stopped_at"]
    # Under today's key, which differs from the stored one once a library has been upgraded.
    job = job_of(sample / "project/recipe.yaml", "seed=1")
    key = FinetuneStep(job).key(run_until(job, "tokenizer"))
    shutil.copytree(stored, job.store.checkpoints(key))
    done = run_until(job, "evaluate")
    assert (
        done["finetune"].read_json("training.json")["resumed_from_step"] == expected["stopped_at"]
    )
    assert done["evaluate"].read_json("metrics.json")["metrics"]["accuracy"] > 0.9


def test_rows_keep_their_split_and_a_model_still_knows_which_it_saw(sample, expected):
    job = job_of(sample / "project/recipe.yaml")
    assert [row["text"] for row in preview(job.recipe, "test")] == expected["tested"]
    shards = PreparedData(run_until(job, "transform")["transform"]).shards("train")
    today = np.unique(np.concatenate([input_hashes(shard.path)[0] for shard in shards]))
    assert np.array_equal(today, read_trained_on(sample / "exports/text-classification/model"))


def test_a_registered_version_answers_and_keeps_its_alias(sample, expected, registered):
    process = corpusmill("predict", "things@champion", "--json", stdin="My old DOG\n")
    assert_holds(json.loads(process.stdout), {"text": "My old DOG", "prediction": "animal"})
    mlflow.set_tracking_uri(tracking_uri())
    mlflow.set_registry_uri(registry_uri())
    assert mlflow.pyfunc.load_model("models:/things@champion").predict(["a plum"]) == ["fruit"]
    job = job_of(sample / "project/recipe.yaml", "train.steps=1")
    outcome = train(job.recipe)
    assert (outcome["version"], outcome["promoted"]) == (2, False)
    assert outcome["rival"]["name"] == "champion" and outcome["rival"]["metrics"]["accuracy"] > 0.9
    stored = connect().get_model_version("things", "1")
    assert (
        stored.tags["verdict"] == "Promoted" and expected["tags"]["verdict"] in stored.description
    )
    assert not [tag for tag in stored.tags if tag.startswith(("decision.", "corpusmill.live."))]
    early = train(job.recipe, until="ingest")
    assert_shape(early, "run")


def test_a_stored_champion_is_beaten_and_rolled_back_to(sample, store, registered, in_process):
    then = json.loads((sample / "exports/text-classification/answers.json").read_text())
    # The champion gets all of its own rows right, so only a new class leaves room to beat it.
    with (sample / "project/rows.jsonl").open("a") as rows:
        for text, _ in labelled_rows(200, seed=1):
            rows.write(json.dumps({"text": f"{text} bus", "label": "vehicle"}) + "\n")
    outcome = train(job_of(sample / "project/recipe.yaml", "train.steps=200").recipe)
    assert (outcome["version"], outcome["outcome"]) == (2, "promoted"), outcome["reason"]
    assert "for version 1" in outcome["reason"]
    assert load_model("things@champion").predict(["my old dog bus"])[0]["prediction"] == "vehicle"

    process = corpusmill("promote", "things", "1")
    assert "in place of version 2" in process.stdout and "pinned" in process.stdout, process.stderr
    assert_holds(load_model("things@champion").predict(then["inputs"]), then["answers"])


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("alias-record-*")), ids=lambda file: file.stem)
def test_an_alias_keeps_its_pin_and_its_withdrawn_models(file, registered):
    client, tag = connect(), "corpusmill.alias.champion"
    client.set_registered_model_tag("things", tag, file.read_text())
    process = corpusmill("promote", "things", "--unpin")
    assert "no longer pinned" in process.stdout, process.stderr
    today = json.loads(client.get_registered_model("things").tags[tag])
    assert today["withdrawn"] == json.loads(file.read_text())["withdrawn"]


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("login-*")), ids=lambda file: file.stem)
def test_a_home_keeps_its_password(file, private_home):
    shutil.copy(file, private_home / "login.json")
    assert stack_login().auth_string == "admin:not-a-real-password"


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("deployment-*")), ids=lambda file: file.stem)
def test_a_deployment_finds_its_flows_and_its_recipe_is_accepted(file, monkeypatch):
    """Prefect stores the entrypoints, the names of their parameters, and the whole recipe."""
    stored = json.loads(file.read_text())
    for entrypoint, then in stored["entrypoints"].items():
        found = resolve_name(":".join(entrypoint.rsplit(".", 1)))
        assert getattr(found, "name", None) == then["flow"]
        for names in (then["accepted"], then["required"]):
            inspect.signature(getattr(found, "fn", found)).bind(**dict.fromkeys(names))
    for name, value in stored["env"].items():
        monkeypatch.setenv(name, value)
    parameters = stored["parameters"]
    # A relative path, as typed into the run form, starts from the folder that `env` names.
    parameters["recipe"]["data"]["tickets"]["test"] = "gold.csv"
    recipe = stored_recipe(parameters["recipe"])
    today = recipe.model_dump(mode="json")
    assert today["data"]["tickets"]["test"]["path"] == ["/sample/project/gold.csv"]
    del parameters["recipe"]["data"]["tickets"]["test"]
    assert_holds(today, parameters["recipe"])


def test_a_later_format_is_refused_with_a_hint_to_upgrade(sample, store):
    export = sample / "exports/seq2seq/model"
    result = next(sample.glob("store/artifacts/vocab/*"))
    for file in (export / "corpusmill/card.json", result / "manifest.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 999}))
    with pytest.raises(InputError, match="Upgrade corpusmill"):
        load_model(export)
    with pytest.raises(RunError, match="Upgrade corpusmill"):
        store.open(str(result))


def test_the_database_of_an_older_mlflow_is_upgraded_and_kept(private_home):
    from alembic import command
    from mlflow.store.db import utils

    database = private_home / "mlflow" / "mlflow.db"
    database.parent.mkdir()
    engine = utils.create_sqlalchemy_engine(f"sqlite:///{database}")
    utils.InitialBase.metadata.create_all(engine)
    command.upgrade(utils._get_alembic_config(str(engine.url)), "+30")
    engine.dispose()
    with closing(sqlite3.connect(database)) as old, old:
        old.execute("INSERT INTO registered_models (name) VALUES ('things')")
    assert [model.name for model in connect().search_registered_models()] == ["things"]
    assert len(list(database.parent.glob("mlflow.*.db"))) == 1


def test_the_database_of_a_newer_mlflow_is_left_alone(private_home):
    database = private_home / "mlflow" / "mlflow.db"
    database.parent.mkdir()
    with closing(sqlite3.connect(database)) as new, new:
        new.execute("CREATE TABLE alembic_version AS SELECT 'from the future' AS version_num")
    before = database.read_bytes()
    with pytest.raises(RunError, match="newer MLflow"):
        connect()
    assert [path.read_bytes() for path in database.parent.glob("*.db")] == [before]


@pytest.mark.parametrize("file", sorted(SAMPLES.glob("model-card-*")), ids=lambda file: file.stem)
def test_a_card_that_nobody_has_edited_is_replaced(file, tmp_path):
    write_folder(tmp_path, {})
    shutil.copy(file, tmp_path / "README.md")
    assert write_folder(tmp_path, {}, marked_card(b"# A newer version\n")) == "README.md"
