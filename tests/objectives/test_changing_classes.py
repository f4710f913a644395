"""Class weights, and a champion whose classes have been merged or dropped since."""

import json
import random

import pytest
import torch
from objectives import toys
from workshop import FILLERS, classifier_recipe, job_of, labelled_rows, write_csv

from corpusmill import InputError, load_model
from corpusmill.evaluation.results import read_results
from corpusmill.objectives.text_classification import label_kinds
from corpusmill.steps.class_weights import with_class_weights
from corpusmill.steps.evaluate import RivalStep
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until


def unrelated_rows(fractions, count=300):
    """The text says nothing about the class, so a model can only learn how frequent each is."""
    draw = random.Random(0)
    labels = [name for name, fraction in fractions.items() for _ in range(round(fraction * count))]
    return [(" ".join(draw.sample(FILLERS, 6)), label) for label in labels]


def weights_for(tmp_path, tiny_bert, rows, *overrides):
    recipe = classifier_recipe(tmp_path, tiny_bert, holdout=False)
    write_csv(tmp_path / "rows.csv", rows)
    job = job_of(recipe, *overrides)
    data = run_until(job, "transform")["transform"]
    config = with_class_weights(infer_config(job, data), job.recipe, data)
    return dict(zip(config["classes"], config["class_weights"], strict=True))


def test_weights_follow_the_map_and_other_spellings(tmp_path, tiny_bert):
    rows = unrelated_rows({"a": 0.6, "b": 0.2, "c": 0.2})
    mapped = "labels.map={c: b}"
    weights = weights_for(tmp_path, tiny_bert, rows, mapped, "train.class_weights={C: 3}")
    assert weights == {"a": 1, "b": 3}
    weights = weights_for(tmp_path, tiny_bert, rows, mapped, "train.class_weights=balanced")
    assert weights == pytest.approx({"a": 0.5 / 0.6, "b": 0.5 / 0.4})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.class_weights={anmal: 2}"], "no class 'anmal'.*animal"),
        (["train.class_weights={tool: 2}", "labels.map={tool: null}"], "drops 'tool'"),
        (["train.class_weights={tool: 2, fruit: 3}", "labels.map={tool: fruit}"], "are one class"),
        (["evaluate.metric=coverage"], "cannot decide"),
    ],
)
def test_a_wrong_setting_is_refused_before_training(tmp_path, tiny_bert, overrides, message):
    with pytest.raises(InputError, match=message):
        weights_for(tmp_path, tiny_bert, labelled_rows(30), *overrides)


@pytest.mark.parametrize("key", ["train.class_weights=balanced", "evaluate.abstain.precision=0.9"])
def test_regression_has_no_classes(tmp_path, tiny_bert, key):
    with pytest.raises(InputError, match="no classes"):
        weights_for(tmp_path, tiny_bert, unrelated_rows({"0.5": 0.5, "1.25": 0.5}), key)


def test_a_weight_counts_a_row_that_many_times():
    logits = torch.randn(3, 2, generator=torch.Generator().manual_seed(0))
    labels, twice = torch.tensor([0, 1, 0]), [0, 1, 1, 2]
    weighted = label_kinds.summed_loss("single", logits, labels, 0.1, [1, 2])
    repeated = label_kinds.summed_loss("single", logits[twice], labels[twice], 0.1)
    assert float(weighted) == pytest.approx(float(repeated))
    logits, labels = logits[:, :1], labels[:, None].float()
    weighted = label_kinds.summed_loss("multi", logits, labels, 0.1, [2])
    repeated = label_kinds.summed_loss("multi", logits[twice], labels[twice], 0.1)
    assert float(weighted) == pytest.approx(float(repeated))


@pytest.mark.parametrize("steps", [4, 60], ids=["the fitted head", "the training loop"])
def test_a_heavy_class_is_predicted(tmp_path, tiny_bert, in_process, steps):
    train = {"steps": steps, "learning_rate": 1e-6 if steps == 4 else 0.005, "batch_size": 64}
    train["class_weights"] = {"rare": 40}
    recipe = classifier_recipe(tmp_path, tiny_bert, train=train, holdout=False)
    write_csv(tmp_path / "rows.csv", unrelated_rows({"usual": 0.8, "rare": 0.2}))
    model = load_model(run_until(job_of(recipe), "finetune")["finetune"].folder / "model")
    texts = [text for text, _ in unrelated_rows({"any": 1}, 400)[300:]]
    assert sum(answer["prediction"] == "rare" for answer in model.predict(texts)) > 60


def rival_answers(recipe, champion, *overrides):
    job = job_of(recipe, *overrides)
    scores, _ = RivalStep(job, champion).run(run_until(job, "transform"))
    return [result.prediction for result in read_results(scores.folder)]


def test_a_champion_pools_merged_classes_and_skips_dropped_ones(tmp_path, tiny_bert, in_process):
    recipe = classifier_recipe(tmp_path, tiny_bert, train={"steps": 60, "learning_rate": 0.002})
    write_csv(tmp_path / "rows.csv", unrelated_rows({"a": 0.31, "b": 0.31, "c": 0.38}, 900))
    champion = run_until(job_of(recipe), "finetune")["finetune"]
    as_trained = rival_answers(recipe, champion)
    assert as_trained.count("c") > len(as_trained) / 3
    merged = rival_answers(recipe, champion, "labels.map={a: b}")
    assert merged.count("c") < len(merged) / 20
    assert set(rival_answers(recipe, champion, "labels.map={c: null}")) <= {"a", "b"}


def test_a_tagger_pools_merged_types(tmp_path, tiny_bert, in_process):
    tags = ["B-A"] * 3 + ["B-B"] * 3 + ["O"] * 4
    rows = [{"tokens": [word, "dog"], "tags": ["O", tag]} for word in FILLERS for tag in tags]
    (tmp_path / "test.jsonl").write_text(
        json.dumps({"tokens": ["cat", "dog"], "tags": ["O", "B-A"]})
    )
    recipe = toys.recipe_for(tmp_path, "token-classification", rows, tiny_bert, 60, 0.005)
    [corpus] = json.loads(recipe.read_text())["data"]
    settings = ["holdout=false", f"data.{corpus}.test=test.jsonl"]
    champion = run_until(job_of(recipe, *settings), "finetune")["finetune"]
    assert rival_answers(recipe, champion, *settings) == [["O", "O"]]
    assert rival_answers(recipe, champion, *settings, "labels.map={B: A}") == [["O", "B-A"]]
