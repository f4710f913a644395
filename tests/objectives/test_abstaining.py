"""Calibration and abstention, from the recipe to the answers and the evaluation page."""

import json
import random
import shutil

import pytest
from in_process import train_here
from workshop import FILLERS, job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError, load_model
from corpusmill.api.history.evaluating import evaluate_file
from corpusmill.cli.history import show_evaluation
from corpusmill.cli.predicting import predict_lines
from corpusmill.evaluation.user_file import UserFile
from corpusmill.inference.export_config import CALIBRATION_FILE, ExportConfig
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.steps.reports import evaluation_page

ABSTAIN = "evaluate.abstain={precision: 0.9}"
CLEAR, VAGUE = "my old dog", "my old"


def vague_rows(count, labels, seed):
    """Texts without the word that tells the class."""
    draw = random.Random(seed)
    return [(" ".join(draw.sample(FILLERS, 5)), draw.choice(labels)) for _ in range(count)]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory, tiny_bert):
    folder, rows = tmp_path_factory.mktemp("abstaining"), labelled_rows(900)
    known = ["animal", "fruit", "tool"]
    splits = {
        "train": rows[:500] + vague_rows(150, known, 1),
        "valid": rows[500:700] + vague_rows(100, known, 2),
        "test": rows[700:] + vague_rows(80, known, 3) + vague_rows(20, ["weather"], 4),
    }
    files = {split: write_csv(folder / f"{split}.csv", each) for split, each in splits.items()}
    train = {"steps": 120, "learning_rate": 0.005}
    settings = {"data": {"things": files}, "model": tiny_bert, "train": train}
    file = write_recipe(folder, task="text-classification", **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finetune, "train_in_child", train_here)
        run(file, until="finetune")
    return file


@pytest.fixture(autouse=True)
def no_training(recipe, monkeypatch):
    """Every test here uses the fixture's weights, whatever it sets."""
    monkeypatch.setattr(finetune, "train_in_child", lambda *_: pytest.fail("It trained again."))


def job_in(recipe, *overrides):
    return job_of(recipe, *overrides).model_copy(update={"store_folder": recipe.parent / "store"})


def run(recipe, *overrides, until="evaluate"):
    return run_until(job_in(recipe, *overrides), until, check=True)


def export(recipe, *overrides):
    return run(recipe, *overrides, until="finetune")["finetune"].folder / "model"


def test_scores_are_calibrated_by_default(recipe):
    done = run(recipe)
    metrics = done["evaluate"].read_json("metrics.json")["metrics"]
    assert list(metrics) == ["accuracy", "f1", "micro_f1", "calibration_error"]
    model = done["finetune"].folder / "model"
    assert ExportConfig.read(model).calibration["temperature"] != 1
    assert load_model(model).predict([CLEAR])[0].keys() == {"prediction", "score", "ranking"}


def test_an_export_without_a_calibration_answers_with_its_softmax(recipe, tmp_path):
    from transformers import pipeline

    model = shutil.copytree(export(recipe), tmp_path / "model")
    [calibrated] = load_model(model).predict([VAGUE])
    (model / CALIBRATION_FILE).unlink()
    [answer] = load_model(model, probabilities=True).predict([VAGUE])
    expected = pipeline("text-classification", str(model), top_k=None)([VAGUE])[0]
    expected = {each["label"]: each["score"] for each in expected}
    assert answer["probabilities"] == pytest.approx(expected, abs=1e-5)
    assert answer["prediction"] == calibrated["prediction"]
    assert answer["score"] != calibrated["score"]


def test_the_precision_holds_on_test_and_is_plotted(recipe):
    done = run(recipe, ABSTAIN)
    summary = done["evaluate"].read_json("metrics.json")
    metrics = summary["metrics"]
    assert metrics["accuracy"] < 0.85 and metrics["selective_accuracy"] >= 0.9
    assert 0.6 < metrics["coverage"] < 0.85 and metrics["out_of_scope_recall"] > 0.5
    assert all(summary["intervals"][name] for name in metrics)
    page = evaluation_page(job_in(recipe, ABSTAIN), done)
    assert "Target: 90.0%" in page and page.count("<circle") == 2
    assert f"it answers {metrics['coverage']:.1%}, and {metrics['selective_accuracy']:.1%}" in page


def test_predict_leaves_an_unsure_line_empty(recipe, tmp_path, capsys):
    lines = [CLEAR, *(text for text, _ in vague_rows(9, ["any"], 5))]
    (texts := tmp_path / "texts.txt").write_text("\n".join(lines))
    model = str(export(recipe, ABSTAIN))
    predict_lines(model, texts, None, as_json=False)
    printed = capsys.readouterr().out.splitlines()
    assert printed[0] == "animal" and printed.count("") > 4
    predict_lines(model, texts, None, as_json=False, probabilities=True)
    answers = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert printed == ["" if answer["abstain"] else answer["prediction"] for answer in answers]
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)


def test_a_target_out_of_reach_answers_nothing(recipe, caplog):
    target = "evaluate.abstain={precision: 0.99}"
    done = run(recipe, target)
    metrics = done["evaluate"].read_json("metrics.json")["metrics"]
    assert metrics["coverage"] == 0 and "selective_accuracy" not in metrics
    assert "abstains on every input" in caplog.text
    assert "abstains on every input" in evaluation_page(job_in(recipe, target), done)


def test_too_few_distinct_valid_inputs_stop_the_run_before_training(recipe, tmp_path):
    copies = write_csv(tmp_path / "valid.csv", labelled_rows(520)[500:] * 10)
    with pytest.raises(InputError, match=r"20 distinct inputs, and that needs 29 .* at most 0.86"):
        run(recipe, ABSTAIN, f"data.things.valid={copies}")


def test_nothing_is_fitted_on_inputs_that_test_has_too(recipe, tmp_path):
    def fitted_on(test_rows):
        test = f"data.things.test={write_csv(tmp_path / 'test.csv', test_rows)}"
        return run(recipe, test, until="finetune")["finetune"]

    def inputs(artifact):
        return ExportConfig.read(artifact.folder / "model").calibration["inputs"]

    rows = labelled_rows(900)
    apart = fitted_on(rows[700:])
    assert inputs(fitted_on(rows[650:])) == inputs(apart) - 50
    assert fitted_on(rows[800:]).name == apart.name
    with pytest.raises(InputError, match=r"0 distinct inputs beside \d+ that are in test too"):
        run(recipe, ABSTAIN, f"data.things.test={recipe.parent / 'valid.csv'}")


def test_evaluate_says_when_and_why_the_precision_no_longer_holds(recipe, tmp_path, capsys):
    model, fresh = str(export(recipe, ABSTAIN)), labelled_rows(1000)[900:]

    def evaluated(rows):
        return evaluate_file(model, UserFile(str(write_csv(tmp_path / "week.csv", rows))))

    assert evaluated(fresh)["warnings"] == []
    [warning] = evaluated([(text, "tool") for text, _ in fresh])["warnings"]
    assert "asks for 90.0%" in warning and "unlike those of valid" in warning
    outcome = evaluated(fresh[:50] + [(text, "weather") for text, _ in fresh[50:]])
    assert outcome["metrics"]["in_scope_selective_accuracy"] >= 0.9
    show_evaluation(outcome)
    assert "classes that it has not learnt" in capsys.readouterr().out
    outcome = evaluated(vague_rows(20, ["weather"], 6))
    declined = [row["abstain"] for row in outcome["mistakes"]]
    assert outcome["metrics"]["out_of_scope_recall"] == sum(declined) / len(declined) > 0.5


def test_valid_rows_of_no_class_count_as_wrong_answers(recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    rows = labelled_rows(700)[500:]
    rows += [(text, "weather") for text, _ in labelled_rows(1100)[900:]]
    valid = f"data.things.valid={write_csv(tmp_path / 'valid.csv', rows)}"
    calibration = ExportConfig.read(export(recipe, ABSTAIN, valid, "train.steps=30")).calibration
    assert calibration["inputs"] == 200 and calibration["abstention"]["threshold"] is None


def test_a_base_passes_on_no_calibration(recipe, tmp_path, monkeypatch):
    base = export(recipe, ABSTAIN)
    pinned = [PinnedBase.in_folder(folder) for folder in (base, export(recipe))]
    assert len({(each.digest, each.card_digest) for each in pinned}) == 1
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    # The base trained on these rows, so they say nothing about its scores.
    valid = f"data.things.valid={recipe.parent / 'train.csv'}"
    model = export(recipe, f"model={base}", "train=false", "data.things.train=null", valid)
    assert ExportConfig.read(model).calibration["temperature"] == 1
    assert "abstain" not in load_model(model).predict([VAGUE])[0]


def test_a_newer_calibration_is_refused(recipe, tmp_path):
    model = shutil.copytree(export(recipe), tmp_path / "model")
    (model / CALIBRATION_FILE).write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer release"):
        load_model(model)


def test_a_run_warns_when_the_test_rows_miss_the_precision(recipe, tmp_path):
    def page(*overrides):
        return evaluation_page(job_in(recipe, *overrides), run(recipe, *overrides))

    assert "asks for 90.0%" not in page(ABSTAIN)
    write_csv(tmp_path / "test.csv", [(text, "tool") for text, _ in labelled_rows(1000)[900:]])
    assert "asks for 90.0%" in page(ABSTAIN, f"data.things.test={tmp_path / 'test.csv'}")
