"""The gate, rollbacks and serving, through a real MLflow and four small real models."""

import hashlib
import json
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
import yaml
from mlflow_serving import free_port, mlflow_serving
from workshop import corpusmill, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.register import register
from corpusmill.store import Artifact
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect, tracking_uri
from corpusmill.tracking.publisher import Publisher

PLUGIN = """
from corpusmill.transforms import TextTransform

class Strip(TextTransform):
    endpoint: str = ""
    api_key: str = ""

    def change(self, text):
        return text.strip()
"""


def train_here(spec, *_):
    """The real trainer, without a new process's imports for each model."""
    from corpusmill.training.fitting import fit

    spec.checkpoints.mkdir(parents=True, exist_ok=True)
    fit(spec, threading.Event(), lambda *_, **__: None)


@pytest.fixture(scope="module")
def workshop_home(tmp_path_factory):
    return tmp_path_factory.mktemp("promotion")


@pytest.fixture(autouse=True)
def shared_home(private_home, workshop_home, monkeypatch):
    monkeypatch.setenv("CORPUSMILL_HOME", str(workshop_home / "home"))


@pytest.fixture(scope="module")
def models(workshop_home, tiny_bert):
    """`good` and `twin` know all. `fair` has no class for animals, so its ids are shifted.
    `lopsided` beats `fair` overall, but calls every cherry an animal."""
    rows = labelled_rows(1000)
    train, test = rows[:600], rows[600:]
    write_csv(workshop_home / "most.csv", [row for row in test if "cherry" not in row[0]])
    write_csv(workshop_home / "cherries.csv", [row for row in test if "cherry" in row[0]])
    (workshop_home / "stripping.py").write_text(PLUGIN)
    secrets = {"endpoint": "ftp://me:hunter2@host/", "api_key": "hunter2"}
    lessons = {
        "good": train,
        "twin": train[::-1],
        "fair": [row for row in train if row[1] != "animal"],
        "lopsided": [(text, "animal" if "cherry" in text else label) for text, label in train],
    }
    trained = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(workshop_home / "home"))
        patch.setattr(finetune, "train_in_child", train_here)
        for name, lesson in lessons.items():
            file = write_csv(workshop_home / f"{name}.csv", lesson)
            recipe = write_recipe(
                workshop_home,
                task="text-classification",
                data={
                    "most": {"train": file, "test": "most.csv"},
                    "cherries": {"test": "cherries.csv"},
                },
                transforms=[{"stripping:Strip": secrets}],
                model={"base": tiny_bert},
                train={"steps": 150, "learning_rate": 0.005},
            )
            job = job_of(recipe)
            trained[name] = job, run_until(job, "evaluate")
    return trained


@pytest.fixture
def mill(models):
    """Takes trained models to the gate, under a name that no other test uses."""
    name = f"m{uuid.uuid4().hex[:8]}"

    def offer(model, run=None, **instead):
        job, artifacts = models[model]
        job = job.model_copy(update={"recipe": job.recipe.model_copy(update={"name": name})})
        publisher = Publisher(job, run or uuid.uuid4().hex, model)
        outcome = register(job, artifacts | instead, publisher.run_id)
        return SimpleNamespace(
            **outcome._asdict(),
            run_id=publisher.run_id,
            publish=lambda: publisher.publish(artifacts),
        )

    def champion():
        return int(connect().get_model_version_by_alias(name, "champion").version)

    def decisions(number):
        tags = connect().get_model_version(name, str(number)).tags
        return [text for tag, text in sorted(tags.items()) if tag.startswith("decision.")]

    return SimpleNamespace(name=name, offer=offer, champion=champion, decisions=decisions)


def accuracy(models, name):
    return models[name][1]["evaluate"].read_json("metrics.json")["metrics"]["accuracy"]


def test_only_a_better_model_moves_the_alias_and_labels_are_matched_by_name(mill, models):
    assert mill.offer("fair").promoted
    assert 0.6 < accuracy(models, "fair") < 0.7  # By id, it would have next to none right.
    assert accuracy(models, "lopsided") > 0.85
    collapsed = mill.offer("lopsided")
    assert "On cherries its accuracy is 0 against 1 for version 1" in collapsed.reason
    assert (collapsed.promoted, mill.champion()) == (False, 1)

    better = mill.offer("good")
    assert f"is 1 against {accuracy(models, 'fair'):.4g} for version 1" in better.reason
    assert (better.promoted, mill.champion()) == (True, 3)

    equal, worse = mill.offer("twin"), mill.offer("fair")
    assert "is 1 against 1 for version 3" in equal.reason
    assert "against 1 for version 3" in worse.reason
    assert (equal.version, worse.version, mill.champion()) == (4, 1, 3)
    assert mill.decisions(2) == [collapsed.reason]


@pytest.mark.parametrize("order", [("good", "fair"), ("fair", "good")])
def test_two_at_once_leave_the_better(mill, order):
    together = threading.Barrier(2)

    def offer(model):
        together.wait()
        return mill.offer(model)

    with ThreadPoolExecutor(2) as pool:
        outcomes = dict(zip(order, pool.map(offer, order), strict=True))
    assert {outcome.version for outcome in outcomes.values()} == {1, 2}
    assert mill.champion() == outcomes["good"].version


def test_a_retried_run_still_reports_its_promotion_and_a_new_run_does_not(mill):
    first = mill.offer("good", run="one")
    again = mill.offer("good", run="one")
    assert (again.promoted, again.reason) == (True, first.reason)
    assert not mill.offer("good").promoted


def test_a_rollback_outlasts_reruns_but_a_new_model_may_compete(mill, models, tmp_path):
    mill.offer("fair")
    won = mill.offer("good")
    process = corpusmill("promote", mill.name, 1, "--reason", "rude, see ftp://me:hunter2@host/7")
    assert f"Version 1 is now {mill.name}@champion." in process.stdout, process.stderr
    for _ in range(2):
        rerun = mill.offer("good")
        assert (rerun.version, rerun.promoted, mill.champion()) == (2, False, 1)
    assert f"corpusmill promote {mill.name} 2" in rerun.reason
    lost = "Lost champion to version 1 by hand: rude, see ftp://host/7"
    assert mill.decisions(2) == [won.reason, lost, rerun.reason]
    assert mill.decisions(1)[-1].startswith("Made champion by hand, in place of version 2: rude")

    # The same training with other bytes, as a GPU can give.
    export = models["good"][1]["finetune"]
    folder = shutil.copytree(export.folder, tmp_path / export.folder.name)
    with (folder / "model" / "config.json").open("a") as config:
        config.write("\n")
    retrained = mill.offer("good", finetune=Artifact.of(folder))
    assert (retrained.version, retrained.promoted) == (3, False)

    assert mill.offer("twin").promoted
    assert promote_by_hand(mill.name, 2, "champion", None) == 4
    assert "already the champion" in mill.offer("good").reason


def test_a_rollback_on_mlflows_own_pages_holds_too(mill):
    mill.offer("fair")
    mill.offer("good")
    connect().set_registered_model_alias(mill.name, "champion", "1")
    assert "taken from version 2 by hand" in mill.offer("good").reason
    assert mill.champion() == 1


def test_promote_names_what_is_wrong_and_moves_only_its_alias(mill):
    mill.offer("fair")
    for name, number, alias, expected in [
        ("nowhere", 1, "champion", "No model named 'nowhere'"),
        ("it's", 1, "champion", "not a model's name"),
        (mill.name, 7, "champion", "no version 7. Its newest are 1"),
        (mill.name, 1, "latest", "MLflow reserves"),
    ]:
        with pytest.raises(InputError, match=expected):
            promote_by_hand(name, number, alias, None)
    mill.offer("lopsided")
    assert promote_by_hand(mill.name, 2, "trial", None) is None
    aliases = connect().get_registered_model(mill.name).aliases
    assert {alias: int(number) for alias, number in aliases.items()} == {"champion": 1, "trial": 2}


def test_a_version_has_a_card_and_its_run_has_the_reports(mill, workshop_home, tmp_path):
    file = workshop_home / "good.csv"
    as_trained = file.read_bytes()
    outcome = mill.offer("good")
    file.write_bytes(as_trained + b"a late dog,animal\r\n")
    outcome.publish()
    file.write_bytes(as_trained)

    client = connect()
    client.download_artifacts(outcome.run_id, "", str(tmp_path))
    text = (tmp_path / "model" / "model_card.yaml").read_text()
    card, digest = yaml.safe_load(text), hashlib.sha256(as_trained).hexdigest()
    assert card["data"]["most"]["train"] == [{"file": str(file), "digest": digest, "rows": 600}]
    assert card["settings"]["train"]["learning_rate"] == 0.005
    assert {"torch", "transformers", "pyarrow"} <= set(card["code"]["libraries"])
    assert card["code"]["plugins"] == {
        "stripping:Strip": hashlib.sha256(PLUGIN.encode()).hexdigest()
    }
    description, run = (
        client.get_model_version(mill.name, "1").description,
        client.get_run(outcome.run_id),
    )
    assert digest in description
    assert "hunter2" not in text + description + str(run.data.params)

    tables = [table["path"] for table in json.loads(run.data.tags["mlflow.loggedArtifacts"])]
    assert tables == ["reports/classes.json", "reports/scores.json", "reports/worst.json"]
    assert (tmp_path / "reports" / "confusion.svg").is_file()
    scores = client.load_table(run.info.experiment_id, "reports/scores.json", [outcome.run_id])
    assert set(scores["corpus"]) == {"all corpora", "most", "cherries"}


def test_mlflow_serves_the_champion_on_raw_text(mill, tmp_path, monkeypatch):
    mill.offer("good")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    command = ["models", "serve", "-m", f"models:/{mill.name}@champion", "--env-manager", "local"]
    with mlflow_serving(*command, port=free_port(), folder=tmp_path) as url:
        for body in (
            {"inputs": ["my old horse", "a red plum"]},
            {"inputs": [{"text": "my old horse"}, {"text": "a red plum"}]},
            {"inputs": {"text": ["my old horse", "a red plum"]}, "params": {"corpus": "most"}},
            {"dataframe_records": [{"text": "my old horse"}, {"text": "a red plum"}]},
        ):
            answer = httpx.post(f"{url}/invocations", json=body, timeout=200, trust_env=False)
            assert answer.json() == {"predictions": ["animal", "fruit"]}, body
        wrong = httpx.post(f"{url}/invocations", json={"inputs": [{"word": "x"}]}, trust_env=False)
        assert wrong.status_code == 400
        assert "needs a text" in wrong.text
