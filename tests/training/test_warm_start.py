"""`train.warm_start`, with a champion that is handed to the job in place of MLflow's."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from trained_models import summary, translator_recipe, weights
from workshop import classifier_recipe, job_of, labelled_rows, translated_rows, write_csv

from corpusmill import load_model
from corpusmill.evaluation.results import read_results
from corpusmill.models.layout import LINEAGE, TRAINED_ROWS, read_trained_on
from corpusmill.models.lineage import Lineage
from corpusmill.recipe.champion import Champion
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until
from corpusmill.steps.plan import plan
from corpusmill.steps.variants import load_variants
from corpusmill.store import link_or_copy
from corpusmill.training.replay import Budget, draw_rows
from corpusmill.training.spec import StoppedError

ROWS = labelled_rows(300)
TWO_CLASSES = [row for row in ROWS[:250] if row[1] != "fruit"]
TRAIN = {"steps": 120, "learning_rate": 0.005, "batch_size": 16}
WARM = "train.warm_start=champion"
FROZEN = ("train.learning_rate=1e-12", "train.steps=2")


def job_from(champion, recipe, *overrides):
    job = job_of(recipe, WARM, *overrides)
    pinned = Champion(version=1, digest=champion.digest("model"), stored=champion.name)
    return job.model_copy(update={"champion": pinned})


def cold(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"]


def warm(champion, recipe, *overrides):
    return run_until(job_from(champion, recipe, *overrides), "finetune")["finetune"]


def planned(champion, recipe, *overrides):
    job = job_from(champion, recipe, *overrides)
    run_until(job, "tokenizer")
    return next(step for step in plan(job) if step.step == "finetune")


def model(export):
    return export.folder / "model"


def accuracy(export, rows):
    answers = load_model(model(export)).predict([text for text, _ in rows])
    return np.mean([a["prediction"] == label for a, (_, label) in zip(answers, rows, strict=True)])


def head_rows(export):
    names = json.loads((model(export) / "config.json").read_text())["label2id"]
    return {name: weights(model(export))["classifier.weight"][n] for name, n in names.items()}


@pytest.fixture(autouse=True)
def one_store(private_home, module_home, monkeypatch):
    """So that the tests train their common champion once."""
    monkeypatch.setenv("CORPUSMILL_HOME", str(module_home))


@pytest.fixture
def router(tmp_path, tiny_bert, in_process):
    """A recipe, a function that replaces its rows, and a champion that knows two classes."""
    recipe = classifier_recipe(tmp_path, tiny_bert, train=TRAIN, holdout=False)

    def set_rows(rows):
        write_csv(tmp_path / "rows.csv", rows)

    set_rows(TWO_CLASSES)
    champion = cold(recipe)
    in_process.events.clear()
    return recipe, set_rows, champion


def test_a_new_class_is_learnt_and_the_old_ones_are_kept(router):
    recipe, set_rows, champion = router
    fruit = [row for row in ROWS if row[1] == "fruit"]
    set_rows([*TWO_CLASSES[5:], *fruit[:40]])
    assert "warm start from version 1, with 40 of" in planned(champion, recipe).reason
    export = warm(champion, recipe)
    assert accuracy(export, fruit[40:]) > 0.9
    assert accuracy(export, [row for row in ROWS[250:] if row[1] != "fruit"]) > 0.9
    facts, parent = summary(model(export)), Lineage.read(model(export)).parent
    assert facts["steps"] < 0.7 * TRAIN["steps"]
    assert (parent.version, parent.new_rows) == (facts["warm_start_version"], 40)
    # The five deleted rows are still in its weights.
    assert len(read_trained_on(model(export))) == len(TWO_CLASSES) + 40
    assert set(read_trained_on(model(champion))) < set(read_trained_on(model(export)))


def test_a_new_class_of_few_rows_keeps_its_rows_despite_label_smoothing(router):
    recipe, set_rows, _ = router
    rows = labelled_rows(4000)
    old, fruit = ([row for row in rows if (row[1] == "fruit") == new] for new in (False, True))
    set_rows(old)
    champion = cold(recipe, "train.steps=330")
    set_rows([*old, *fruit[:20]])
    assert accuracy(warm(champion, recipe, "train.steps=330"), fruit[50:150]) > 0.9


def test_unchanged_data_is_cached_whichever_version_has_the_alias(router):
    recipe, set_rows, champion = router
    assert planned(champion, recipe).state == "cached"
    set_rows([*TWO_CLASSES, ("here dog dog", "animal")])
    export = warm(champion, recipe)
    assert summary(model(export))["new_rows"] == 1
    assert planned(champion, recipe).state == planned(export, recipe).state == "cached"
    assert planned(export, recipe, "evaluate.metric=f1", "promote.min_gain=0.1").state == "cached"


def test_a_student_is_warm_until_its_teacher_changes(router):
    recipe, set_rows, teacher = router
    taught = f"model.teacher={model(teacher)}", "train.steps=4"
    champion = cold(recipe, *taught)
    set_rows([*TWO_CLASSES, ("here dog dog", "animal")])
    assert summary(model(warm(champion, recipe, *taught)))["new_rows"] == 1
    other = f"model.teacher={model(champion)}"
    assert "model.teacher changed" in planned(champion, recipe, other).reason


def test_a_lopsided_mix_does_not_pull_a_student_away_from_its_teacher(router, tmp_path):
    recipe, set_rows, trained = router
    copy = shutil.copytree(model(trained), tmp_path / "copy", copy_function=shutil.copyfile)
    config = json.loads((copy / "config.json").read_text())
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    (copy / "config.json").write_text(json.dumps(config))
    settings = *FROZEN, f"model={{base: {copy}, teacher: {{base: {copy}, alpha: 1}}}}"
    champion = cold(recipe, *settings)
    set_rows([*TWO_CLASSES, *((f"{'dog ' * n}cat", "animal") for n in range(2, 22))])
    curve = summary(model(warm(champion, recipe, *settings)))["curve"]
    assert max(point["values"]["train_loss"] for point in curve) < 1e-5


def test_a_row_that_an_ancestor_trained_on_is_in_no_validation_loss(router, tmp_path):
    recipe, set_rows, champion = router
    set_rows([*TWO_CLASSES, ("here dog dog", "animal")])
    losses = []
    for valid in ([("dog dog dog", "tool")], [("dog dog dog", "tool"), *TWO_CLASSES[:5]]):
        write_csv(tmp_path / "valid.csv", valid)
        export = warm(champion, recipe, *FROZEN, "data.things.valid=valid.csv")
        losses.append(summary(model(export))["curve"][-1]["values"]["valid_loss"])
    assert losses[0] == pytest.approx(losses[1])


def test_a_row_is_known_in_any_spelling_that_the_transforms_undo(router, tmp_path):
    recipe, set_rows, _ = router
    settings = *FROZEN, "transforms=[lowercase]"
    champion = cold(recipe, *settings)
    set_rows([*TWO_CLASSES, ("here dog dog", "animal")])
    text, label = TWO_CLASSES[0]
    write_csv(tmp_path / "test.csv", [(text.upper(), label), ("DOG DOG DOG", "animal")])
    done = run_until(job_from(champion, recipe, *settings, "data.things.test=test.csv"), "evaluate")
    assert summary(model(done["finetune"]))["new_rows"] == 1
    assert [result.trained_on for result in read_results(done["evaluate"].folder)] == [True, False]


def test_a_sweep_starts_cold_unless_it_names_the_key(tmp_path, tiny_bert):
    recipe = classifier_recipe(tmp_path, tiny_bert, train={"warm_start": "champion"})
    [variant] = load_variants(recipe, ["seed=1"], [])
    assert variant.job.recipe.train.warm_start is None and variant.label == "seed=1"
    assert variant.overrides == ["seed=1", "train.warm_start=null"]
    [variant] = load_variants(recipe, ["seed=1"], [WARM])
    assert variant.job.recipe.train.warm_start == "champion"


@pytest.mark.parametrize("rows", [TWO_CLASSES[3:], TWO_CLASSES[::-1]], ids=["deleted", "reordered"])
def test_without_new_rows_the_champion_is_exported_again(router, in_process, rows):
    recipe, set_rows, champion = router
    set_rows(rows)
    assert "weights of version 1 are kept" in planned(champion, recipe).reason
    assert warm(champion, recipe).digest("model") == champion.digest("model")
    assert not in_process.events


def test_a_relabelled_row_is_new(router):
    recipe, set_rows, champion = router
    text, label = TWO_CLASSES[0]
    set_rows([(text, {"animal": "tool", "tool": "animal"}[label]), *TWO_CLASSES[1:]])
    assert f"with 1 of {len(TWO_CLASSES)} rows new" in planned(champion, recipe).reason


def test_the_head_follows_class_names(router):
    recipe, set_rows, champion = router
    set_rows([*TWO_CLASSES, *[row for row in ROWS[:250] if row[1] == "fruit"][:50]])
    grown = warm(champion, recipe, *FROZEN)
    assert list(head_rows(grown)) == ["animal", "fruit", "tool"]
    renamed = warm(grown, recipe, *FROZEN, "labels.map={animal: zoo, fruit: null}")
    assert list(head_rows(renamed)) == ["tool", "zoo"]
    for export, animal in ((grown, "animal"), (renamed, "zoo")):
        torch.testing.assert_close(head_rows(export)[animal], head_rows(champion)["animal"])
        torch.testing.assert_close(head_rows(export)["tool"], head_rows(champion)["tool"])
    merged = warm(grown, recipe, "labels.map={animal: fruit}", "train.steps=30")
    rows = [(text, label.replace("animal", "fruit")) for text, label in ROWS[250:]]
    assert summary(model(merged))["warm_start_version"] and accuracy(merged, rows) > 0.9


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("transforms=[lowercase]", "the transforms of data.things changed"),
        ("model.lora=true", "model.lora changed"),
        ("train.label_smoothing=0", "train.label_smoothing changed"),
        ("labels.kind=multi", "another kind of label"),
        ("train.steps=3", "no row is new, and since version 1, train.steps changed"),
    ],
)
def test_a_changed_recipe_starts_cold_and_says_why(router, change, reason):
    recipe, _, champion = router
    said = planned(champion, recipe, change).reason
    assert "cold start, because" in said and reason in said


def test_many_deleted_rows_or_force_start_cold(router):
    recipe, set_rows, champion = router
    set_rows(TWO_CLASSES[:100])
    export = warm(champion, recipe, "train.steps=2")
    assert export.digest("model") == cold(recipe, "train.steps=2").digest("model")
    assert len(read_trained_on(model(export))) == 100
    set_rows(ROWS[:250])
    forced = job_from(champion, recipe).model_copy(update={"force": ("finetune",)})
    inputs = run_until(forced, "tokenizer")
    assert (
        FinetuneStep(forced).key(inputs).digest == FinetuneStep(job_of(recipe)).key(inputs).digest
    )


def test_a_stopped_warm_start_resumes_to_the_same_weights(router, in_process, tmp_path):
    recipe, set_rows, champion = router
    set_rows(ROWS[:260])
    job = job_from(champion, recipe, "train.steps=10")
    whole = run_until(job.model_copy(update={"store_folder": tmp_path / "other"}), "finetune")
    in_process.stop_at = 4
    with pytest.raises(StoppedError):
        run_until(job, "finetune")
    assert "checkpoint" in planned(champion, recipe, "train.steps=10").reason
    resumed = run_until(job, "finetune")["finetune"]
    assert summary(model(resumed))["resumed_from_step"] == 4
    assert resumed.digest("model") == whole["finetune"].digest("model")


def test_an_export_without_a_lineage_gives_a_cold_start(router, tmp_path):
    recipe, set_rows, champion = router
    job = job_of(recipe)
    key = replace(FinetuneStep(job).key(run_until(job, "tokenizer")), version=1)

    def as_released(folder):
        for name in champion.files.keys() - {f"model/{LINEAGE}", f"model/{TRAINED_ROWS}"}:
            link_or_copy(champion.fetch(name), folder / name)

    released, _ = job.store.ensure(key, as_released)
    set_rows([*TWO_CLASSES, ("here dog dog", "animal")])
    assert "comes from an earlier release" in planned(released, recipe).reason
    assert warm(released, recipe, "train.steps=2").name == cold(recipe, "train.steps=2").name


def test_the_champions_tokenizer_stays_with_its_weights(tmp_path, tiny_t5, in_process):
    def set_rows(rows):
        write_csv(tmp_path / "pairs.csv", rows, ("source", "target"))

    def stored(export, name):
        return json.loads((model(export) / name).read_text())

    recipe = translator_recipe(tmp_path, tiny_t5, train={"steps": 2}, holdout=False)
    set_rows(translated_rows(60))
    champion = cold(recipe, "evaluate.beams=3")
    assert warm(champion, recipe).digest("model") == cold(recipe).digest("model")
    set_rows([*translated_rows(60), *((f"dog {'a' * n}", "hundkatze " * 4) for n in range(1, 9))])
    export = warm(champion, recipe, "train.learning_rate=1e-12")
    assert stored(export, "tokenizer.json") == stored(champion, "tokenizer.json")
    assert stored(export, "tokenizer.json") != stored(cold(recipe), "tokenizer.json")
    torch.testing.assert_close(weights(model(export)), weights(model(champion)))
    assert stored(export, "generation_config.json")["num_beams"] == 1
    set_rows([*translated_rows(60), ("dog dog", "собака")])
    assert "tokenizer that does not know" in planned(champion, recipe).reason


@given(
    groups=st.lists(st.tuples(st.booleans(), st.integers(0, 5)), min_size=1, max_size=200),
    epochs=st.integers(1, 20),
    steps=st.integers(1, 5000),
)
def test_the_mix_has_every_new_row_and_every_old_class(groups, epochs, steps):
    is_new, group = map(np.array, zip(*groups, strict=True))
    budget = Budget.of(is_new.sum(), (~is_new).sum(), epochs, steps, new_classes=False)
    counts = draw_rows(is_new, group, np.ones(len(group)), budget, np.random.default_rng(0))
    assert (counts[is_new] >= epochs).all()
    assert set(group[~is_new & (counts > 0)]) == set(group[~is_new])
    assert counts.sum() <= epochs * len(group) + 2 * len(set(group))
