"""The recipe's `export` section, and the rules by which a format ships."""

import math
from dataclasses import replace

import pytest
from workshop import classifier_recipe

from corpusmill import InputError, load_recipe
from corpusmill.evaluation.formats.shipping import Scores, agreement, excess_loss, metrics_to_hold
from corpusmill.evaluation.results import Result


@pytest.mark.parametrize(
    "written", ["onnx", ["onnx"], {"formats": "ONNX"}, {"formats": ["onnx", "onnx"]}]
)
def test_formats_are_read_as_people_write_them(tmp_path, written):
    file = classifier_recipe(tmp_path, "some/base", export=written)
    assert load_recipe(file).export.model_dump() == {
        "formats": ["onnx"],
        "int8": False,
        "max_loss": 0.01,
    }
    changed = load_recipe(file, ["export.int8=true"])
    assert changed.formats == ["onnx"] and changed.export.int8
    assert load_recipe(file, ["export=null"]).formats == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["export=ctranslate2"], "text-classification cannot be exported to ctranslate2. Use onnx"),
        (["task=seq2seq"], "seq2seq cannot be exported to onnx. Use ctranslate2"),
        (["task=causal-lm"], "causal-lm runs only in torch"),
        (["export=onxx"], "no format 'onxx'.*onnx"),
        (["export=[torch, onnx]"], "torch model always ships"),
        (["export={int8: true}"], "Add `formats`"),
        (["export.max_loss=5"], "export.max_loss"),
        (["holdout=false"], "no test rows"),
        (["holdout.test=0"], "no test rows"),
    ],
)
def test_a_section_that_cannot_work_is_refused(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        load_recipe(classifier_recipe(tmp_path, "some/base", export="onnx"), overrides)


@pytest.mark.parametrize(
    ("torch", "converted", "lower_is_better", "problem"),
    [
        (0.9, 0.891, False, None),
        (0.9, 0.89, False, "a loss of 1.11%"),
        (0.9, 1.0, False, None),
        (0.5, 0.505, True, None),
        (0.5, 0.51, True, "a loss of 2%"),
        (0.5, 0.1, True, None),
        (-2.0, -2.02, False, None),
        (-2.0, -2.1, False, "a loss of 5%"),
        (-2.0, -1.9, True, "a loss of 5%"),
        (0.0, 0.0, False, None),
        (0.0, 0.001, True, "a loss of 0.001,"),
        (9.0, math.inf, True, "a loss of inf"),
        (math.inf, math.inf, True, "torch model has no score"),
        (None, 0.5, False, "torch model has no score"),
        (0.5, None, False, "It has no score"),
        (0.5, math.nan, False, "It has no score"),
    ],
)
def test_the_loss_is_a_fraction_of_the_torch_score(torch, converted, lower_is_better, problem):
    found = excess_loss(Scores("score", torch, converted, lower_is_better), 0.01)
    assert found is None if problem is None else problem in found


def test_a_model_that_abstains_must_keep_its_precision_and_not_by_abstaining_more():
    abstaining = {"accuracy": 0.9, "coverage": 0.8, "selective_accuracy": 0.95}
    assert list(metrics_to_hold("accuracy", {"accuracy": 0.9})) == ["accuracy"]
    assert list(metrics_to_hold("accuracy", abstaining)) == ["accuracy", "selective_accuracy"]
    held = metrics_to_hold("selective_accuracy", abstaining)
    assert list(held) == ["selective_accuracy", "coverage"]


def test_answers_agree_in_prediction_and_abstention_and_numbers_roughly():
    answer = Result("rows", 0, "0", {}, "cat", "cat", {"abstain": False, "score": 0.9})
    pairs = [
        (answer, replace(answer, measures={"abstain": False, "score": 0.8})),
        (replace(answer, prediction=3.0), replace(answer, prediction=3.001)),
        (answer, replace(answer, prediction="dog")),
        (answer, replace(answer, measures={"abstain": True})),
        (replace(answer, prediction=3.0), replace(answer, prediction=3.2)),
    ]
    assert [agreement([ours], [theirs]) for ours, theirs in pairs] == [1, 1, 0, 0, 0]
    assert agreement([], []) is None
