"""What leaves the weights alone neither retrains a model nor loses its checkpoint."""

import pytest
from trained_models import summary, translator_recipe
from workshop import classifier_recipe, job_of, write_csv

from corpusmill.config.training import Train
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.gc import collect_garbage
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.store import Key, users
from corpusmill.training.spec import StoppedError


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


@pytest.fixture
def interrupted(tmp_path, tiny_t5, in_process):
    recipe = translator_recipe(tmp_path, tiny_t5, train={"steps": 8})
    in_process.stop_at = 5
    with pytest.raises(StoppedError):
        export_of(recipe, "evaluate.beams=2")
    return recipe


def test_other_beams_go_on_from_the_checkpoint(interrupted, monkeypatch):
    store = job_of(interrupted).store
    monkeypatch.setattr(users, "GRACE_SECONDS", 0)
    assert collect_garbage(store).kept["interrupted training"].items == 1
    planned = {step.step: step.reason for step in plan(job_of(interrupted, "evaluate.beams=3"))}
    assert "goes on from a checkpoint" in planned["finetune"]
    export = export_of(interrupted, "evaluate.beams=3", "evaluate.max_new_tokens=9")
    assert summary(export)["resumed_from_step"] == 5
    assert not list(store.root.glob("checkpoints/*"))


def test_a_checkpoint_under_the_key_of_the_first_release_is_resumed(interrupted):
    job = job_of(interrupted, "evaluate.beams=2")
    done = run_until(job, "tokenizer")
    key = FinetuneStep(job).key(done)
    assert key.settings["evaluate"]["beams"] == 2
    # That release made no summary of the inputs.
    settings = {name: value for name, value in key.settings.items() if name != "input summary"}
    inputs = {**key.inputs, "the validation rows": done["transform"].digest("valid")}
    then = Key("finetune", 1, settings, inputs, libraries=sorted({*key.libraries} - {"scipy"}))
    [folder] = job.store.root.glob("checkpoints/*")
    folder.rename(folder.with_name(then.digest))
    assert summary(export_of(interrupted, "evaluate.beams=2"))["resumed_from_step"] == 5
    assert not list(job.store.root.glob("checkpoints/*"))


def test_a_new_setting_enters_the_key_only_when_it_is_set(tmp_path, tiny_bert):
    class LaterTrain(Train):
        novelty: int | None = None

    job = job_of(classifier_recipe(tmp_path, tiny_bert), "train.arguments={}")
    inputs = run_until(job, "tokenizer")

    def key(**added):
        recipe = job.recipe.model_copy(
            update={"train": LaterTrain(**dict(job.recipe.train), **added)}
        )
        return FinetuneStep(job.model_copy(update={"recipe": recipe})).key(inputs)

    assert key().digest == FinetuneStep(job).key(inputs).digest != key(novelty=0).digest
    # Stored keys hold the section in this form.
    assert key().settings["train"] == {
        **dict.fromkeys(["epochs", "batch_size", "merge", "early_stopping"]),
        **{"steps": 120, "learning_rate": 0.005, "warmup": 0.1, "weight_decay": 0.01},
        **{"label_smoothing": 0.1, "fsdp": False, "arguments": {}},
    }


@pytest.mark.parametrize(
    "change",
    ["transforms=[lowercase]", "data.more={test: more.csv}", "data={other: {train: rows.csv}}"],
    ids=["a transform that changes no row", "a corpus to test on", "another name"],
)
def test_what_only_goes_into_the_export_config_retrains_nothing(
    tmp_path, tiny_bert, in_process, change
):
    write_csv(tmp_path / "more.csv", [("dog", "animal")])
    recipe = classifier_recipe(tmp_path, tiny_bert, train={"steps": 2}, holdout=False)
    before = export_of(recipe)
    in_process.events.clear()
    after = export_of(recipe, change)
    assert not in_process.events
    card = "corpusmill/card.json"
    assert (after / card).read_text() != (before / card).read_text()
