"""The gate's optional rules, on results that no model had to compute."""

import pytest

from corpusmill import InputError
from corpusmill.config.sections import Promote
from corpusmill.evaluation.custom_metrics import CustomMetric
from corpusmill.evaluation.gate import Fault, ScoredModel, judge
from corpusmill.evaluation.must_pass import check_answers
from corpusmill.evaluation.results import Result
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.objectives.token_classification import TokenClassification
from corpusmill.recipe import parse_recipe

CLASSIFIER = TextClassification({"labels": {"kind": "single", "names": []}, "classes": []})


def results_of(pairs, **measures):
    return [Result("all", n, f"{n:x}", {}, *pair, measures) for n, pair in enumerate(pairs)]


def wrong_on(rows, **measures):
    return results_of([("b" if n in rows else "a", "a") for n in range(200)], **measures)


def verdict_on(results, rules=None, metric="accuracy", objective=CLASSIFIER, **others):
    for name in ("floor", "rival", "baseline"):
        others[name] = others.get(name) and ScoredModel(name, others[name])
    return judge(objective, metric, Promote(**rules or {}), results, **others)


def test_the_baseline_decides_only_if_the_recipe_says_so():
    ours, close, poor = wrong_on(range(20)), wrong_on(range(21)), wrong_on(range(60))
    assert verdict_on(ours, baseline=close, rival=poor).passed
    verdict = verdict_on(ours, {"beat_baseline": True}, baseline=close, rival=poor)
    assert verdict.fault == Fault.BELOW_BASELINE and "0.9 against 0.895" in verdict.reason
    assert verdict_on(ours, {"beat_baseline": True}, baseline=poor).passed


@pytest.mark.parametrize(("mistakes", "fault"), [(20, None), (22, None), (30, Fault.MAY_BE_WORSE)])
def test_a_negative_min_gain_allows_that_much_loss(mistakes, fault):
    verdict = verdict_on(wrong_on(range(mistakes)), {"min_gain": -0.03}, rival=wrong_on(range(20)))
    assert (verdict.passed, verdict.fault) == (fault is None, fault)
    assert "at most 0.03 worse in" in verdict.reason


@pytest.mark.parametrize(("mistakes", "passed"), [(20, True), (21, True), (30, False)])
def test_the_champions_weights_with_other_settings_must_only_not_be_worse(mistakes, passed):
    ours, rival = wrong_on(range(mistakes)), wrong_on(range(20))
    assert verdict_on(ours, {"min_gain": 0.01}, rival=rival, same_weights=True).passed == passed
    assert not verdict_on(ours, rival=rival).passed


def test_a_model_that_always_abstains_stays_out():
    verdict = verdict_on(wrong_on([], abstain=True), rival=wrong_on([]), same_weights=True)
    assert verdict.fault == Fault.NEVER_ANSWERS


def test_recall_is_checked_for_each_class_with_enough_rows():
    common, rule = [("a", "a")] * 100, {"min_class_recall": 0.5}
    verdict = verdict_on(results_of(common + [("a", "b")] * 6 + [("b", "b")] * 4), rule)
    assert verdict.fault == Fault.LOW_RECALL and "'b' (4 of 10 found)" in verdict.reason
    assert verdict_on(results_of(common + [("a", "b"), ("b", "b")] * 5), rule).passed
    verdict = verdict_on(results_of(common + [("a", "b")] * 9), rule)
    assert verdict.passed and "checked 1 of 2 classes" in verdict.reason


def test_recall_is_checked_for_entity_types():
    config = {"labels": {"kind": "single", "names": []}, "classes": ["O"], "prefixed": True}
    results = results_of([(["B-PER", "O"], ["B-PER", "B-LOC"])] * 10)
    verdict = verdict_on(results, {"min_class_recall": 0.1}, "f1", TokenClassification(config))
    assert "'LOC' (0 of 10 found)" in verdict.reason and "PER" not in verdict.reason


def test_an_abstained_answer_does_not_pass():
    results = results_of([("a", "a")], abstain=True)
    places = {"unit": "line", "lines": [7], "ids": ["T-1"]}
    [failure] = check_answers(CLASSIFIER, results, "rows.csv", places)["failures"]
    assert (failure["line"], failure["id"], failure["abstain"]) == (7, "T-1", True)


def test_where_a_metric_is_undefined_for_the_trivial_answer_the_tasks_own_decides():
    def precision_of_a(predictions, references):
        return 1.0 if "a" in predictions else float("nan")

    custom = {"own": CustomMetric("m:own", precision_of_a, "")}
    verdict = verdict_on(wrong_on([]), metric="own", floor=wrong_on(range(200)), custom=custom)
    assert verdict.passed and verdict.reason.startswith("Its f1 is 1 against 0")


def test_every_fault_fits_the_column_of_mlflows_list():
    assert max(map(len, Fault)) <= 19


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        ("causal-lm", {"promote": {"beat_baseline": True}}, "has no baseline"),
        ("masked-lm", {"promote": {"must_pass": "a.csv"}}, "no right or wrong answers"),
        ("seq2seq", {"promote": {"min_class_recall": 0.5}}, "has no classes"),
        ("seq2seq", {"evaluate": {"metrics": ["mine:bleu"]}}, "has a metric 'bleu' already"),
        ("seq2seq", {"evaluate": {"metrics": ["cost"]}}, "as module:function"),
        ("seq2seq", {"evaluate": {"metrics": ["a:cost", "b:cost"]}}, "names must differ"),
        ("seq2seq", {"evaluate": {"metrics": ["a:cost"], "metric": "cots"}}, "mean 'cost'"),
    ],
)
def test_a_rule_that_cannot_apply_is_refused_with_the_recipe(task, settings, message):
    recipe = {"name": "x", "task": task, "data": {"a": {"train": "a.csv"}}, "model": "some/model"}
    with pytest.raises(InputError, match=message):
        parse_recipe(recipe | settings)
