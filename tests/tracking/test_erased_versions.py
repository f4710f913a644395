"""`forget` in a registry that people have tidied by hand. No server is needed."""

import uuid

import pytest
from byte_search import files_with
from in_process import train_here
from workshop import job_of, translated_rows, write_csv, write_recipe

from corpusmill import InputError, load_recipe
from corpusmill.flows.forgetting import Erasure
from corpusmill.steps import finetune
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.store import Store, users
from corpusmill.tracking.by_hand import promote_by_hand
from corpusmill.tracking.connection import connect
from corpusmill.tracking.model_card import model_card
from corpusmill.tracking.publisher import Publisher
from corpusmill.tracking.registry import ModelRegistry

WORD = "zqxcustomer"
ROWS = translated_rows(40)


def test_an_edited_target_is_followed_through_warm_starts(
    tmp_path, private_home, tiny_t5, monkeypatch
):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    monkeypatch.setattr(users, "GRACE_SECONDS", -1)
    recipe = write_recipe(
        tmp_path,
        task="seq2seq",
        data={"pairs": {"train": "rows.csv"}},
        holdout=False,
        model={"base": tiny_t5, "max_length": 32},
        train={"steps": 1, "warm_start": "champion"},
    )

    def night(count, target, *overrides):
        write_csv(tmp_path / "rows.csv", [*ROWS[:count], ("my dog", target)], ("source", "target"))
        job = job_of(recipe, *overrides)
        artifacts = run_until(job, "finetune")
        publisher = Publisher(job, str(uuid.uuid4()), "a night", artifacts)
        publisher.publish(artifacts)
        export, card = artifacts["finetune"], model_card(job, artifacts)
        registry = ModelRegistry("trial", job.store)
        version = registry.add(export, publisher.run_id, "seq2seq", {}, card, None, {})
        publisher.tag({"version": version.number})
        publisher.set_status("FINISHED")
        promote_by_hand("trial", version.number, "champion", None)
        return version

    first = night(30, WORD)
    night(32, "hund")
    night(34, "hund")
    # No row is new, so the other learning rate gives a cold start, whose key names version 3.
    night(34, "hund", "train.learning_rate=0.01")

    client = connect()
    client.rename_experiment(client.get_experiment_by_name("trial").experiment_id, "last year")
    client.delete_model_version("trial", "2")
    collect_garbage(Store.from_environment())
    client.create_registered_model("by-hand")
    folder = client.get_model_version_download_uri("trial", "1")
    client.create_model_version("by-hand", folder, first.run_id)
    client.set_registered_model_alias("by-hand", "live", "1")
    with pytest.raises(InputError, match="by-hand@live is version 1"):
        Erasure(load_recipe(recipe)).carry_out()

    client.delete_registered_model_alias("by-hand", "live")
    erasure = Erasure(load_recipe(recipe))
    assert erasure.plan.versions == {("trial", 1), ("trial", 3), ("by-hand", 1)}
    assert files_with(private_home / "mlflow", WORD)
    erasure.carry_out()
    assert files_with(private_home, WORD) == []
    assert len(list(private_home.glob("mlflow/**/*.safetensors"))) == 1
    assert not Erasure(load_recipe(recipe)).has_work
