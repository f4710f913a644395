"""The gate, rollbacks and serving, through a real MLflow and four small real models."""

import hashlib
import html
import json
import re
import shutil
import textwrap
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import mlflow
import pytest
import yaml
from in_process import train_here
from mlflow.artifacts import download_artifacts
from mlflow_serving import free_port, mlflow_serving
from workshop import classifier_recipe, corpusmill, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.register import register
from corpusmill.steps.reports import evaluation_reports
from corpusmill.store import Artifact, Store
from corpusmill.tracking import by_hand
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect, tracking_uri
from corpusmill.tracking.experiments import experiment_id
from corpusmill.tracking.fetching import fetch_model
from corpusmill.tracking.model_card import model_card
from corpusmill.tracking.packaging import save_pyfunc
from corpusmill.tracking.peek import peek
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.registered_models import registered_models

PLUGIN = """
from corpusmill.transforms import TextTransform

class Strip(TextTransform):
    at_inference = False
    endpoint: str = ""
    api_key: str = ""
    HF_TOKEN: str = ""

    def change(self, text):
        return text.strip()
"""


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
    secrets["HF_TOKEN"] = "hunter2"
    training_rows = {
        "good": train,
        "twin": train[::-1],
        "fair": [row for row in train if row[1] != "animal"],
        "lopsided": [(text, "animal" if "cherry" in text else label) for text, label in train],
    }
    trained = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CORPUSMILL_HOME", str(workshop_home / "home"))
        patch.setattr(finetune, "train_in_child", train_here)
        for name, model_rows in training_rows.items():
            file = write_csv(workshop_home / f"{name}.csv", model_rows)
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
def mill(models, tmp_path):
    """Takes trained models to the gate, under a name that no other test uses."""
    name = f"m{uuid.uuid4().hex[:8]}"

    def job_for(model):
        job = models[model][0]
        return job.model_copy(update={"recipe": job.recipe.model_copy(update={"name": name})})

    def offer(model, run=None, **instead):
        job, artifacts = job_for(model), models[model][1]
        publisher = Publisher(job, run or uuid.uuid4().hex, model)
        outcome = register(job, artifacts | instead, publisher.run_id)
        return SimpleNamespace(
            **outcome._asdict(),
            run_id=publisher.run_id,
            publish=lambda: publisher.publish(
                artifacts, reports=evaluation_reports(job, artifacts)
            ),
        )

    def champion():
        return int(connect().get_model_version_by_alias(name, "champion").version)

    def decisions(number):
        """Pairs of a verdict and its reason from the version's page, oldest first."""
        version = connect().get_model_version(name, str(number))
        found = re.findall(r"^- .* UTC: \*\*(.*)\.\*\* ?(.*)", version.description, re.MULTILINE)
        assert found[0][0] == version.tags["verdict"] == version.description.partition("\n")[0]
        return [(verdict, html.unescape(reason)) for verdict, reason in reversed(found)]

    def history():
        """The moves on the model's page, oldest first, and the whole description."""
        text = connect().get_registered_model(name).description
        return [html.unescape(move) for move in re.findall(r"UTC: (.*)", text)][::-1], text

    def as_released(model, run_id=None, **tags):
        """Registers a model as the first release did: always into the run's folder `model`."""
        client, (job, artifacts) = connect(), (job_for(model), models[model][1])
        if not client.search_registered_models(f"name = '{name}'"):
            client.create_registered_model(name)
        run = (client.get_run(run_id) if run_id else client.create_run(experiment_id(name))).info
        export, card = artifacts["finetune"], model_card(job, artifacts)
        save_pyfunc(export.folder / "model", folder := tmp_path / uuid.uuid4().hex)
        (folder / "model_card.yaml").write_text(card)
        client.log_artifacts(run.run_id, str(folder), "model")
        tags = {f"corpusmill.{tag}.champion": value for tag, value in tags.items()}
        tags |= {"corpusmill.digest": export.digest("model"), "corpusmill.key": export.path.name}
        description = "Model card:\n\n" + textwrap.indent(card, "    ")
        source = f"{run.artifact_uri}/model"
        client.create_model_version(name, source, run.run_id, tags, description=description)
        return SimpleNamespace(run_id=run.run_id, card=card)

    def served(version):
        """Which model MLflow would serve, by all its bytes, and the card beside it."""
        uri = connect().get_model_version_download_uri(name, str(version))
        folder = Path(download_artifacts(uri, tracking_uri=tracking_uri()))
        digest = Artifact.of(folder / "artifacts").digest("model")
        known = {done["finetune"].digest("model"): model for model, (_, done) in models.items()}
        return known.get(digest), (folder / "model_card.yaml").read_text()

    return SimpleNamespace(
        name=name,
        offer=offer,
        champion=champion,
        decisions=decisions,
        history=history,
        as_released=as_released,
        served=served,
        job_for=job_for,
        move_in_mlflow=lambda n: connect().set_registered_model_alias(name, "champion", str(n)),
    )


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

    equal, worse = mill.offer("twin"), mill.offer("lopsided")
    assert "is 1 against 1 for version 3" in equal.reason
    assert "against 1 for version 3" in worse.reason
    assert (equal.version, worse.version, mill.champion()) == (4, 2, 3)
    assert mill.decisions(2) == [
        ("Rejected: worse on one corpus", collapsed.reason),
        ("Rejected: no clear gain", worse.reason),
    ]
    score = f"accuracy 1, up {1 - accuracy(models, 'fair'):.2g}"
    assert mill.decisions(3) == [("Promoted: accuracy 1", better.reason)]
    assert (better.outcome, better.metric) == ("promoted", "accuracy")
    assert better.headline == f"{score}: version 3 is the champion"
    assert equal.headline == "accuracy 1: version 4 is rejected (no clear gain)"
    assert ", down " in worse.headline
    assert [worse.outcome, mill.offer("lopsided").outcome] == ["rejected", "unchanged"]
    assert mill.history()[0][1:] == [f"version 1 → version 3, by the gate. {better.reason}"]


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
    assert (again.promoted, again.reason, again.headline) == (True, first.reason, first.headline)
    later = mill.offer("good")
    assert (later.promoted, later.outcome) == (False, "unchanged")
    assert [mill.offer("twin", run="two").outcome for _ in range(2)] == ["rejected"] * 2


def test_a_rollback_pins_the_alias_and_the_withdrawn_model_stays_out_after(mill, models, tmp_path):
    mill.offer("fair")
    won = mill.offer("good")
    process = corpusmill("promote", mill.name, 1, "--reason", "rude, see ftp://me:hunter2@host/7")
    assert f"Version 1 is now {mill.name}@champion" in process.stdout, process.stderr
    new = mill.offer("twin")
    assert (new.version, new.promoted, mill.champion()) == (3, False, 1)
    assert new.outcome == "pinned" and "pinned champion to version 1" in new.reason
    assert mill.decisions(3) == [("Held back: alias was pinned", new.reason)]
    assert f"`corpusmill promote {mill.name} --unpin`" in mill.history()[1]
    assert "The gate would have promoted it: Its accuracy is 1 against" in new.reason
    assert "The gate would not have promoted it: On cherries" in mill.offer("lopsided").reason

    assert "no longer pinned" in corpusmill("promote", mill.name, "--unpin").stdout
    for _ in range(2):
        rerun = mill.offer("good")
        assert (rerun.version, rerun.promoted, mill.champion()) == (2, False, 1)
    assert f"corpusmill promote {mill.name} 2" in rerun.reason
    why = "rude, see ftp://host/7"
    assert mill.decisions(2)[0][1] == won.reason
    assert mill.decisions(2)[1:] == [
        ("Withdrawn by hand", f"Version 1 replaced it. {why}"),
        ("Held back: withdrawn before", rerun.reason),
    ]
    assert mill.decisions(1)[1] == ("Promoted by hand", f"It replaced version 2. {why}")
    moves, page = mill.history()
    assert moves[2:] == [f"version 2 → version 1, by hand. {why}", "unpinned by hand."]
    assert "--unpin" not in page

    # The same training with other bytes, as a GPU can give.
    export = models["good"][1]["finetune"]
    folder = shutil.copytree(export.folder, tmp_path / export.folder.name)
    with (folder / "model" / "config.json").open("a") as config:
        config.write("\n")
    retrained = mill.offer("good", finetune=Artifact.of(folder))
    assert (retrained.version, retrained.promoted) == (5, False)
    # And under another cache key, as after a library upgrade.
    folder = folder.rename(tmp_path / ("0" * 32))
    with (folder / "model" / "config.json").open("a") as config:
        config.write("\n")
    upgraded = mill.offer("good", finetune=Artifact.of(folder))
    assert not upgraded.promoted and "the data and settings are the same" in upgraded.reason

    assert mill.offer("twin").promoted
    assert promote_by_hand(mill.name, 2, "champion", None) == (3, 2, True)
    assert "already the champion" in mill.offer("good").reason


@pytest.mark.parametrize("deleted", ["never", "after", "before"])
def test_a_rollback_in_mlflow_pins_even_if_the_withdrawn_version_is_deleted(mill, deleted):
    mill.offer("fair")
    mill.offer("good")
    if deleted == "before":
        connect().delete_model_version(mill.name, "2")
    mill.move_in_mlflow(1)
    if deleted == "after":
        connect().delete_model_version(mill.name, "2")
    assert (mill.offer("twin").promoted, mill.champion()) == (False, 1)
    assert mill.history()[0][2].startswith("version 2 → version 1, by hand in MLflow")
    assert mill.decisions(1)[-1][0] == "Promoted by hand in MLflow"
    assert by_hand.unpin(mill.name, "champion", None)
    assert "taken from version 2 by hand" in mill.offer("good").reason
    assert mill.champion() == 1


@pytest.mark.parametrize("where", ["promote", "mlflow"])
def test_a_newer_version_by_hand_ends_the_pin_and_the_same_one_does_not(mill, where):
    def move(number):
        if where == "mlflow":
            return mill.move_in_mlflow(number)
        return promote_by_hand(mill.name, number, "champion", None)

    for model in ("fair", "lopsided", "good"):
        mill.offer(model)
    for _ in range(2):
        move(1)
        assert not mill.offer("twin").promoted
    move(2)
    assert mill.offer("twin").promoted


def test_the_gate_going_back_to_an_older_version_is_no_rollback_even_if_it_crashes(
    mill, monkeypatch
):
    mill.as_released("good")
    assert mill.offer("fair").promoted
    move = connect().set_registered_model_alias

    def move_and_die(*arguments):
        move(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(connect(), "set_registered_model_alias", move_and_die)
        mill.offer("good")
    assert mill.champion() == 1
    assert "pinned" not in mill.offer("twin").reason
    assert mill.history()[0][1].startswith("version 2 → version 1, by the gate. Its accuracy")
    assert mill.decisions(1)[0][0] == "Promoted: accuracy 1"


def test_the_models_page_keeps_a_persons_text_and_follows_a_removed_alias(mill):
    mill.offer("fair")
    promote_by_hand(mill.name, 1, "trial", None)
    edited = f"Routes tickets.\n\n{mill.history()[1]}\n\nAsk Ada first."
    connect().update_registered_model(mill.name, edited)
    card = connect().get_model_version(mill.name, "1").description
    connect().update_model_version(mill.name, "1", f"Slow.\n\n{card}")
    connect().delete_registered_model_alias(mill.name, "trial")
    for _ in range(2):
        mill.offer("fair")
    moves, page = mill.history()
    assert page.startswith("Routes tickets.\n\nAsk Ada first.\n\n")
    assert len(moves) == 3 and "version 1 → none, by hand in MLflow" in page.partition("trial")[2]
    assert mill.decisions(1)[-1][0] == "Withdrawn (trial) by hand in MLflow"
    assert "\n\nSlow.\n\nModel card:" in connect().get_model_version(mill.name, "1").description


@pytest.mark.parametrize("writes", [0, 2, 5, 8, 11])
def test_the_first_releases_tags_go_and_a_crash_midway_loses_nothing(mill, monkeypatch, writes):
    client = connect()
    reasons = [
        "Its accuracy is 0.6, and it has no rival.",
        "Its accuracy is 1 against 0.6: better in 99.1% of resamples, where 95% are needed.",
        "Its accuracy is 1 against 1: better in 9.6% of resamples, where 95% are needed.",
    ]
    cards = []
    for model, live in [("fair", {"live": "beaten"}), ("good", {"live": "true"}), ("twin", {})]:
        reason = reasons[len(cards)]
        cards.append(mill.as_released(model, **live).card)
        for tag in ("verdict", "decision.20260102T030405.000000Z"):
            client.set_model_version_tag(mill.name, str(len(cards)), tag, reason)
    mill.move_in_mlflow(1)
    # No run uses this alias, and it has been deleted, but its model must stay withdrawn.
    client.set_model_version_tag(mill.name, "3", "corpusmill.live.trial", "true")

    allowed = iter(range(writes))

    def or_die(write):
        def counted(*arguments):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            return write(*arguments)

        return counted

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        for name in dir(client):
            if re.match("(set|update|delete)_(model_version|registered_model)", name):
                patch.setattr(client, name, or_die(getattr(client, name)))
        mill.offer("fair")
    assert mill.offer("fair").outcome == "unchanged"

    for number, verdict in enumerate(["Promoted", "Promoted", "Rejected"], 1):
        version = client.get_model_version(mill.name, str(number))
        assert set(version.tags) == {"corpusmill.digest", "corpusmill.key", "verdict"}
        assert mill.decisions(number) == [(verdict, reasons[number - 1])]
        assert "2026-01-02 03:04:05 UTC" in version.description
        assert mill.served(number)[1] == cards[number - 1]
    assert mill.history()[0] == ["first seen on version 1."]
    assert "pinned it at version 1" in mill.history()[1]
    assert "taken from version 2 by hand" in mill.offer("good").reason
    trial = json.loads(client.get_registered_model(mill.name).tags["corpusmill.alias.trial"])
    assert set(trial["withdrawn"].values()) == {3}


@pytest.mark.parametrize("trace", ["its tag", "the beaten tag", "a decision", "its run", "none"])
def test_a_rollback_under_the_first_release_is_a_pin(mill, models, trace):
    client = connect()
    mill.as_released("fair", live="beaten" if trace == "the beaten tag" else "true")
    run_id = mill.as_released("good", live="true").run_id
    mill.move_in_mlflow(1)
    if trace == "a decision":
        text = "Made champion by hand, in place of version 2."
        client.set_model_version_tag(mill.name, "1", "decision.20260102T030405.000000Z", text)
    if trace == "its run":
        client.log_param(run_id, "promote.alias", "champion")
        digest = models["good"][1]["finetune"].digest()
        for tag in {"promoted": "true", "version": "2", "digest.finetune": digest}.items():
            client.set_tag(run_id, *tag)
        client.set_terminated(run_id)
    if trace != "its tag":
        client.delete_model_version(mill.name, "2")
    assert mill.offer("twin").promoted == (trace == "none")
    if trace in ("its tag", "its run"):
        by_hand.unpin(mill.name, "champion", None)
        assert "taken from version 2 by hand" in mill.offer("good").reason


def test_two_versions_from_one_run_keep_their_own_files(mill):
    mill.offer("fair", run="one").publish()
    before = mill.served(1)
    mill.offer("good", run="one")
    assert (before[0], mill.served(1), mill.served(2)[0]) == ("fair", before, "good")


@pytest.mark.parametrize("by", ["promote", "mlflow", "any run"])
def test_a_version_that_the_first_release_overwrote_is_repaired(mill, by, monkeypatch):
    first = mill.as_released("fair", live="beaten")
    connect().log_text(first.run_id, "left over", "model/artifacts/model/extra.txt")
    second = mill.as_released("good", first.run_id, live="true")
    mill.move_in_mlflow(1 if by == "mlflow" else 2)
    if by == "promote":
        promote_by_hand(mill.name, 1, "champion", None)
    else:
        mill.offer("twin")
    assert mill.served(1) == ("fair", first.card)
    assert mill.served(2) == ("good", second.card)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    one, two = (mlflow.pyfunc.load_model(f"models:/{mill.name}/{number}") for number in (1, 2))
    assert one.predict(["my old horse"]) != two.predict(["my old horse"]) == ["animal"]


def test_behind_a_server_of_ones_own_a_restored_copy_takes_the_alias(mill, tmp_path, monkeypatch):
    # A copy, because a new database takes seconds to create.
    connect()
    shutil.copy(tracking_uri().removeprefix("sqlite:///"), tmp_path / "runs.db")
    server = ["server", "--backend-store-uri", "sqlite:///runs.db"]
    with mlflow_serving(*server, port=free_port(), folder=tmp_path) as url:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", url)
        first = mill.as_released("fair")
        second = mill.as_released("good", first.run_id)
        assert plan(mill.job_for("good"))
        mill.move_in_mlflow(2)
        for _ in range(2):
            promote_by_hand(mill.name, 1, "champion", None)
            assert mill.served(mill.champion()) == ("fair", first.card)
        assert (mill.champion(), mill.served(2)) == (3, ("good", second.card))
        assert "pinned champion to version 3" in mill.offer("twin").reason

        other = classifier_recipe(tmp_path, mill.job_for("good").base.location, name=mill.name)
        process = corpusmill(
            "plan", other, "--set", "task=masked-lm", python_flags=["-Ximporttime"]
        )
        assert "is a model for text-classification" in process.stderr
        assert "| mlflow" not in re.sub(" +", " ", process.stderr)


def test_the_registry_may_be_another_store_than_the_runs(mill, models, tmp_path, monkeypatch):
    runs_only = connect()
    # A copy, because a new database takes seconds to create.
    registry = shutil.copy(tracking_uri().removeprefix("sqlite:///"), tmp_path / "registry.db")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{registry}")
    first = mill.as_released("fair", live="beaten")
    mill.as_released("good", first.run_id, live="true")
    mill.move_in_mlflow(2)
    third = mill.offer("twin")
    assert "for version 2" in third.reason and runs_only.get_run(third.run_id)
    assert promote_by_hand(mill.name, 1, "champion", None) == (2, 1, True)
    assert mill.served(1) == ("fair", first.card)
    assert not runs_only.search_registered_models(f"name = '{mill.name}'")

    fair = models["fair"][1]["finetune"]
    assert peek(mill.name, "champion").holder.digest == fair.digest("model")
    assert fetch_model(f"{mill.name}@champion", Store.from_environment()) == fair.folder / "model"
    for model in connect().search_registered_models(f"name != '{mill.name}'"):
        connect().delete_registered_model(model.name)
    assert registered_models().aliased == {fair.digest("model")}
    runs_only.delete_experiment(experiment_id(mill.name))
    with pytest.raises(InputError, match="was deleted"):
        plan(mill.job_for("good"))


def damage(mill, number):
    source = connect().get_model_version_download_uri(mill.name, str(number))
    Path(source.removeprefix("file://"), "artifacts/model/model.safetensors").write_bytes(b"")


def test_the_gate_checks_the_files_of_the_version_that_it_promotes(mill):
    mill.offer("fair")
    mill.as_released("good")
    damage(mill, 2)
    assert mill.offer("good").promoted
    assert mill.served(2)[0] == "good"


def test_damaged_files_that_the_store_lacks_get_no_alias(mill, tmp_path, monkeypatch):
    mill.offer("fair")
    mill.offer("good")
    damage(mill, 1)
    monkeypatch.setenv("CORPUSMILL_STORE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match=r"version 1 of .* the store no longer has them"):
        promote_by_hand(mill.name, 1, "champion", None)
    assert mill.champion() == 2
    mill.move_in_mlflow(1)
    with pytest.raises(InputError, match="the store no longer has them"):
        mill.offer("twin")
    promote_by_hand(mill.name, 2, "champion", None)
    assert mill.champion() == 2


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
    with pytest.raises(InputError, match="--reason: Use at most"):
        promote_by_hand(mill.name, 1, "champion", "long " * 100)
    mill.offer("lopsided")
    assert promote_by_hand(mill.name, 2, "trial", None).before is None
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
    text = mill.served(1)[1]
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
    assert tables == ["reports/classes.json", "reports/scores.json"]  # It made no mistake.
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
